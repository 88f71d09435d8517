//! Formats test results as JUnit XML, which CI systems display.

use super::TestResult;

pub fn junit(reports: &[TestResult]) -> String {
    let suites: String = reports.chunk_by(|a, b| a.file == b.file).map(suite).collect();
    let declaration = r#"<?xml version="1.0" encoding="UTF-8"?>"#;
    format!("{declaration}\n<testsuites {}>\n{suites}</testsuites>\n", totals(reports))
}

fn suite(reports: &[TestResult]) -> String {
    let file = escape(&reports[0].file.to_string_lossy());
    let cases: String = reports.iter().map(|report| case(&file, report)).collect();
    format!("  <testsuite name=\"{file}\" {}>\n{cases}  </testsuite>\n", totals(reports))
}

fn case(file: &str, report: &TestResult) -> String {
    let (name, time) = (escape(&report.name), report.took.as_secs_f64());
    let start = format!(r#"    <testcase classname="{file}" name="{name}" time="{time:.3}""#);
    let Some(failure) = &report.failure else { return format!("{start}/>\n") };
    let headline = escape(failure.lines().next().unwrap_or_default());
    let (failure, log) = (escape(failure), escape(&report.log.join("\n")));
    format!(
        "{start}>\n      <failure message=\"{headline}\">{failure}</failure>\n      \
         <system-out>{log}</system-out>\n    </testcase>\n"
    )
}

fn totals(reports: &[TestResult]) -> String {
    let failures = reports.iter().filter(|report| report.failure.is_some()).count();
    let time: f64 = reports.iter().map(|report| report.took.as_secs_f64()).sum();
    format!(r#"tests="{}" failures="{failures}" time="{:.3}""#, reports.len(), time)
}

fn escape(text: &str) -> String {
    let mut xml = String::new();
    for character in text.chars() {
        match character {
            '&' => xml.push_str("&amp;"),
            '<' => xml.push_str("&lt;"),
            '>' => xml.push_str("&gt;"),
            '"' => xml.push_str("&quot;"),
            // XML cannot represent most of these, even as character references.
            '\0'..='\t' | '\x0b'..='\x1f' | '\u{fffe}' | '\u{ffff}' => {
                xml.extend(character.escape_default());
            }
            _ => xml.push(character),
        }
    }
    xml
}
