//! The functions that stand in for Lua's own must behave as those do.

use mlua::{Function, Lua};
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::{Config, RngSeed, TestRunner};

use super::*;

/// Runs an expression and describes its values, or its error without the position.
const DESCRIBE: &str = r#"
    local function all(...)
      local found = {}
      for a, b in string.gmatch(...) do found[#found + 1] = tostring(a) .. "," .. tostring(b) end
      return table.concat(found, ";")
    end
    local function odd(a, b) if #tostring(a) % 2 == 1 then return b or 1.5 end end
    local function edited(edit, length, ...)
      local list = table.move({ 3, 1, 4, 2 }, 1, length, 1, {})
      return (edit(list, ...)), table.unpack(list, 0, 6)
    end
    local function describe(ok, ...)
      local values = table.pack(...)
      for i = 1, values.n do values[i] = ("%q"):format(values[i]) end
      return (ok and "ok " or "error ") .. table.concat(values, " "):gsub("^\"[^ ]*:%d+: ", '"')
    end
    return function(s, p, r, i) return describe(pcall(function() return EXPRESSION end)) end
"#;

type Inputs = (Vec<u8>, Vec<u8>, Vec<u8>, i64);

/// The expression, run by a stock Lua and by ours.
fn compare(expression: &str, inputs: impl Strategy<Value = Inputs>, cases: u32) {
    let source = DESCRIBE.replace("EXPRESSION", expression);
    let (stock, sandbox) = (Lua::new(), Sandbox::new().unwrap());
    let theirs: Function = stock.load(&source).set_name("=x").eval().unwrap();
    sandbox.budget.refill(budget::STEPS_PER_CALL);
    let chunk = sandbox.lua.load(&source).set_name("=x").set_environment(sandbox.library.clone());
    let ours: Function = chunk.eval().unwrap();

    let rng_seed = RngSeed::Fixed(1);
    let config = Config { cases, rng_seed, failure_persistence: None, ..Config::default() };
    let outcome = TestRunner::new(config).run(&inputs, |(s, p, r, i)| {
        sandbox.budget.refill(budget::STEPS_TO_LOAD);
        let [s, p, r] = [&s, &p, &r].map(bstr::BStr::new);
        let run = |lua: &Function| lua.call::<bstr::BString>((s, p, r, i)).unwrap();
        let (ours, theirs) = (run(&ours), run(&theirs));
        // Lua words these by how the function was called.
        let both = |text| [&ours, &theirs].map(|it| it.to_string().contains(text)) == [true; 2];
        prop_assert!(ours == theirs || both("bad argument"), "{s:?} {p:?}: {ours} / {theirs}");
        Ok(())
    });
    outcome.unwrap_or_else(|error| panic!("{expression}: {error}"));
}

fn pieces(words: &'static str, most: usize) -> impl Strategy<Value = Vec<u8>> {
    let word = select(words.split('|').collect::<Vec<_>>());
    prop::collection::vec(word, 0..=most).prop_map(|words| words.concat().into_bytes())
}

fn searches() -> impl Strategy<Value = Inputs> {
    let text = pieces("a|a|a|b|b|ab|1| |(|)|]|-|%|^|$|\0|é", 8);
    let pattern = prop_oneof![
        pieces("a|b|.|%a|%W|*|+|-|?|(a*)|(.-)|(%w+)|()|%1|%b()|%f[%w]|[^a]|[a-c]|^|$", 4),
        pieces("a|b|.|%|%|*|+|-|-|?|(|)|[|[|]|]|^|$|%b|%f|%0|%1|%2|\0", 6),
    ];
    (text, pattern, pieces("x|x|%0|%1|%1|%2|%%|%", 2), prop_oneof![Just(1), -9..12_i64])
}

#[test]
fn searching_agrees_with_lua() {
    for expression in ["string.find(s, p, i)", "string.match(s, p, i)", "all(s, p, i)"] {
        compare(expression, searches(), 3_000);
    }
    compare("string.find(s, r, i, true)", searches(), 500);
    compare("string.find(12345, i, i / 2)", searches(), 100);
}

#[test]
fn replacing_agrees_with_lua() {
    compare("string.gsub(s, p, r)", searches(), 3_000);
    compare("string.gsub(s, p, odd, i)", searches(), 1_000);
    compare("string.gsub(s, p, { a = 'A', b = false, ab = {}, 7 })", searches(), 1_000);
    compare("string.gsub(s, p, function() error(i) end)", searches(), 100);
}

#[test]
fn classes_and_limits_agree_with_lua() {
    let class = (b'A'..=b'z').prop_map(|letter| vec![b'%', letter]);
    compare(
        "string.gsub(s, p, '')",
        (Just((0..=255).collect()), class, Just(vec![]), Just(0)),
        500,
    );
    let sizes =
        || (Just(vec![]), Just(vec![]), Just(vec![]), prop_oneof![30..35_i64, 197..203_i64]);
    compare("string.find(('a'):rep(i), ('a?'):rep(i))", sizes(), 100);
    compare("string.find(('a'):rep(i), ('(a)'):rep(i))", sizes(), 100);
}

#[test]
fn charged_functions_agree_with_lua() {
    for expression in [
        "edited(table.insert, #p % 5, i, 9)",
        "edited(table.insert, #p % 5, i)",
        "edited(table.remove, #p % 5, i)",
        "edited(table.remove, #p % 5)",
        "edited(table.sort, #p % 5)",
        "edited(table.sort, #p % 5, function(a, b) return a > b end)",
        "edited(table.concat, #p % 5, r, i)",
        "string.rep(s, i, r), string.sub(s, i), string.byte(s, i, -1)",
        "string.unpack('s1', string.pack('s1c9', s, r), i)",
        "tonumber(s, i), utf8.len(s, i), utf8.offset(s, i)",
        "xpcall(string.rep, function() return 'handled' end, s, i / 2)",
    ] {
        compare(expression, searches(), 200);
    }
}
