//! Lua's patterns as the sandbox matches them, and the expressions of `inspect --filter`.

use std::sync::{Arc, LazyLock};

use bstr::{BStr, BString, ByteSlice};
use mlua::{Function, Lua};
use tollbridge::config::Script;
use tollbridge::metrics::{Metrics, RouteMetrics};
use tollbridge::model::{Direction, Verdict};
use tollbridge::script::{Expression, ExpressionInput, Standalone};

use crate::scripts::player;
use crate::{lines, text};

/// Describes what one of the four functions gives, or its error without the position.
const SEARCH: &str = r#"
    local function all(s, p, i)
      local found = {}
      for a, b in string.gmatch(s, p, i) do found[#found + 1] = ("%q,%q"):format(a, b) end
      return table.concat(found, ";")
    end
    local function describe(ok, ...)
      if not ok then return "error " .. (...):gsub("^[^ ]*:%d+: ", "") end
      local values = table.pack(...)
      for i = 1, values.n do values[i] = ("%q"):format(values[i]) end
      return table.concat(values, " ")
    end
    return function(which, s, p, r, i)
      if which == 0 then return describe(pcall(string.gsub, s, p, r)) end
      return describe(pcall(({ string.find, string.match, all })[which], s, p, i))
    end
"#;
const STEPS: u64 = 20_000;

static METRICS: LazyLock<Arc<RouteMetrics>> = LazyLock::new(|| Metrics::default().route("fuzz"));

struct Rivals {
    ours: Function,
    theirs: Function,
    sandbox: Standalone,
    _stock: Lua,
}

impl Rivals {
    fn new() -> mlua::Result<Self> {
        let (sandbox, stock) = (Standalone::new(&Script::built_in("", b""), &METRICS)?, Lua::new());
        let chunk = sandbox.lua().load(SEARCH).set_environment(sandbox.globals.clone());
        let (ours, theirs) =
            (chunk.set_name("=x").eval()?, stock.load(SEARCH).set_name("=x").eval()?);
        Ok(Self { ours, theirs, sandbox, _stock: stock })
    }
}

/// A byte for where to start, and a line each for the pattern, the replacement and the text.
pub fn patterns(input: &[u8]) {
    thread_local!(static RIVALS: Rivals = Rivals::new().unwrap());
    let Some((&start, input)) = input.split_first() else { return };
    let [pattern, replacement, text] = lines(input).map(BStr::new);
    RIVALS.with(|Rivals { ours, theirs, sandbox, .. }| {
        for which in 0..4 {
            let run = |lua: &Function| {
                lua.call::<BString>((which, text, pattern, replacement, start as i8))
            };
            sandbox.budget().refill(STEPS);
            let ours = run(ours);
            // Nothing would stop a stock Lua on such a search.
            if sandbox.budget().exhausted().is_some() {
                return;
            }
            let (ours, theirs) = (ours.unwrap(), run(theirs).unwrap());
            // Lua words this one by where it met the index.
            let both = |words| ours.contains_str(words) && theirs.contains_str(words);
            assert!(
                ours == theirs || both("error invalid capture index"),
                "{which}: {ours:?} / {theirs:?}"
            );
        }
    });
}

/// An expression and, on a second line, a packet. An error cannot drive a terminal. After a zero
/// byte, the input is a file to load instead.
pub fn filter(input: &[u8]) {
    if let Some(file) = input.strip_prefix(&[0]) {
        let script = Standalone::new(&Script::built_in("a.lua", file), &METRICS).unwrap();
        return script.load(STEPS).unwrap_or_else(|why| assert!(why.starts_with("a.lua"), "{why}"));
    }
    let ([expression, data], session) = (lines(input), player());
    let subject = ExpressionInput {
        session: &session,
        from: Direction::FromClient,
        data,
        server: session.local,
        decoded: None,
        error: None,
        duplicate: false,
        late: false,
        verdict: &Verdict::Pass,
    };
    if let Err(why) = Expression::new(&text(expression), &METRICS).and_then(|it| it.holds(&subject))
    {
        assert!(!why.contains(char::is_control), "{why:?}");
    }
}
