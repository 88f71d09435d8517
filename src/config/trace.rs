//! Link traces: the conditions of a link over time, as a table. `docs/reference/impair.md` has the format.

use std::io::{self, Write};
use std::sync::Arc;
use std::time::Duration;

use super::file;
use super::problems::{ValueError, invalid};
use crate::model::{Conditions, Direction, LONGEST_DELAY, Step};

/// Enough for a day at two rows a second.
pub const MAX_SIZE: usize = 8 << 20;
const LONGEST: Duration = Duration::from_secs(365 * 86_400);

/// The first line names the format, and the second its columns.
const SIGNATURE: &str = "tollbridge link trace";
const VERSION: &str = "1";
const COLUMNS: [&str; 6] =
    ["seconds", "sender", "delay_ms", "jitter_ms", "loss_percent", "stalled"];

/// `steps` are by sender. Conditions that have no column are not written.
pub fn write_trace(out: &mut impl Write, steps: [&[Step]; 2]) -> io::Result<()> {
    writeln!(out, "# {SIGNATURE} {VERSION}\n{}", COLUMNS.join(","))?;
    let of = |from: Direction| steps[from as usize].iter().map(move |step| (from, step));
    let mut rows: Vec<_> = Direction::BOTH.into_iter().flat_map(of).collect();
    rows.sort_by_key(|(_, step)| step.at);
    rows.into_iter().try_for_each(|(from, Step { at, conditions: it })| {
        let [at, delay, jitter] = [*at, it.delay * 1000, it.jitter * 1000].map(|t| t.as_secs_f64());
        let (sender, loss, stalled) = (from.sender(), it.loss * 100.0, u8::from(it.stalled));
        writeln!(out, "{at:.3},{sender},{delay:.1},{jitter:.1},{loss:.1},{stalled}")
    })
}

pub fn read(bytes: &[u8]) -> Result<[Arc<[Step]>; 2], ValueError> {
    let text = match file::decode(bytes) {
        (text, None) => file::normalise(&text).to_lowercase(),
        (_, Some((error, _))) => return Err(error),
    };
    // A spreadsheet may write semicolons, and then has commas for decimal points.
    let header = text.lines().find(|line| line.contains(COLUMNS[2])).unwrap_or_default();
    let separator = [';', '\t'].into_iter().find(|&it| header.contains(it)).unwrap_or(',');
    let rows = text.lines().map(|line| cells(line, separator)).zip(1..);
    let mut rows = rows.filter(|(cells, _)| !cells.is_empty());
    check_signature(rows.next().as_ref().map_or("", |(cells, _)| cells[0]))?;

    let mut rows = rows.filter(|(cells, _)| !cells[0].starts_with('#'));
    let names = rows.next().map(|(names, _)| names).unwrap_or_default();
    let mut layout = Layout::of(&names, separator)?;
    let mut steps = [Vec::new(), Vec::new()];
    for (cells, line) in rows {
        let added = layout.pick(&cells).and_then(|cells| add_row(cells, &mut steps));
        added.map_err(|error| error.of(format_args!("line {line}")))?;
    }
    if steps.iter().all(Vec::is_empty) {
        return invalid("the trace has no rows", "add one, such as `0,client,50,0,0,0`");
    }
    if steps.iter().any(|steps| steps.last().is_some_and(|last| last.conditions.stalled)) {
        let help = "add a row that says when it does, or set `loss_percent` to 100";
        return invalid("the trace has a stall that never ends", help);
    }
    Ok(steps.map(Arc::from))
}

/// The positions of a file's columns. A user may have reordered them, or added one for notes.
struct Layout {
    places: Vec<usize>,
    width: usize,
    /// A file may use only one decimal mark, so that `1,200` beside `24.5` is not read as 1.2.
    decimal_mark: Option<char>,
}

impl Layout {
    fn of(names: &[&str], separator: char) -> Result<Self, ValueError> {
        let place = |column| {
            let mut places = (0..names.len()).filter(|&place| names[place] == column);
            places.next().filter(|_| places.next().is_none()).ok_or_else(|| {
                let help = format!("give its second line each of `{}` once", COLUMNS.join(","));
                ValueError::new("the trace does not name its columns", help)
            })
        };
        let places = COLUMNS.into_iter().map(place).collect::<Result<_, _>>()?;
        Ok(Self { places, width: names.len(), decimal_mark: (separator == ',').then_some('.') })
    }

    /// A row's cells, in the order of [`COLUMNS`].
    fn pick<'a>(&mut self, cells: &[&'a str]) -> Result<[&'a str; 6], ValueError> {
        if cells.len() > self.width || self.places.iter().any(|&place| place >= cells.len()) {
            let help = "give it one for each column that the second line names";
            return invalid(format!("the row has {} values", cells.len()), help);
        }
        let cells = std::array::from_fn(|column| cells[self.places[column]]);
        for (name, cell) in COLUMNS.iter().zip(cells).filter(|(name, _)| **name != "sender") {
            let mut marks = cell.chars().filter(|it| ['.', ','].contains(it));
            if let Some(mark) = marks.find(|&it| *self.decimal_mark.get_or_insert(it) != it) {
                let found =
                    format!("`{name}` has a `{mark}`, which is not this file's decimal mark");
                return invalid(found, "write all numbers alike, with no mark for thousands");
            }
        }
        Ok(cells)
    }
}

/// Splits a line, and removes the quotes and trailing empty cells that spreadsheets add.
fn cells(line: &str, separator: char) -> Vec<&str> {
    let mut is_quoted = false;
    let ends_cell = |character| {
        is_quoted ^= character == '"';
        character == separator && !is_quoted
    };
    let mut cells: Vec<_> = line.split(ends_cell).map(|it| it.trim().trim_matches('"')).collect();
    while cells.pop_if(|last| last.is_empty()).is_some() {}
    cells
}

fn check_signature(line: &str) -> Result<(), ValueError> {
    match line.trim_start_matches(['#', ' ']).strip_prefix(SIGNATURE).map(str::trim) {
        Some(VERSION) => Ok(()),
        Some(_) => invalid("the trace is of a later version", "upgrade Tollbridge"),
        None => invalid(
            format!("this is not a link trace, which starts with `# {SIGNATURE} {VERSION}`"),
            "make one with `tollbridge inspect CAPTURE --link-trace FILE`",
        ),
    }
}

fn add_row(cells: [&str; 6], steps: &mut [Vec<Step>; 2]) -> Result<(), ValueError> {
    let wrong = |column: usize, help: &str| {
        ValueError::new(format!("`{}` is wrong", COLUMNS[column]), format!("write {help}"))
    };
    let number = |column: usize, most: f64| {
        let number = cells[column].replace(',', ".").parse().ok();
        let number = number.filter(|it| (0.0..=most).contains(it));
        number.ok_or_else(|| wrong(column, &format!("a number from 0 to {most}")))
    };
    let delay = |column| number(column, LONGEST_DELAY.as_secs_f64() * 1e3).map(|ms| ms / 1e3);

    let at = Duration::from_secs_f64(number(0, LONGEST.as_secs_f64())?);
    let from = Direction::BOTH.into_iter().find(|from| from.sender() == cells[1]);
    let steps = &mut steps[from.ok_or_else(|| wrong(1, "`client` or `server`"))? as usize];
    if steps.last().is_some_and(|last| last.at > at) {
        return Err(wrong(0, "each sender's rows in order of time"));
    }
    let conditions = Conditions {
        delay: Duration::from_secs_f64(delay(2)?),
        jitter: Duration::from_secs_f64(delay(3)?),
        loss: number(4, 100.0)? / 100.0,
        stalled: number(5, 1.0)? > 0.0,
        ..Conditions::default()
    };
    steps.push(Step { at, conditions });
    Ok(())
}
