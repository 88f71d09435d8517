//! The manual is true: its Lua runs, its configs pass `check`, and its links lead somewhere.
//!
//! A Lua block whose first line is `-- NAME.lua` has that name for the page's other blocks. A YAML
//! block with the key `protocol` is a schema, and `# NAME.yaml` names it likewise.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use crate::support::{Authority, Folder, Issued, finish, tollbridge};
use pulldown_cmark::{CodeBlockKind, Event, Options, Parser, Tag, TagEnd};
use serde_yaml::Value;

/// Any other is refused, so that no example escapes by being marked `yml`, or not at all.
const LANGUAGES: [&str; 11] =
    ["lua", "yaml", "sh", "text", "html", "js", "json", "python", "nginx", "apache", "caddyfile"];
const PUBLIC_KEY: &str = "-----BEGIN PUBLIC KEY-----
MCowBQYDK2VwAyEAdSko04LNABv15VqExR3sMjp163SMIUeFQx3rKuf5frg=
-----END PUBLIC KEY-----";
static ISSUED: LazyLock<Issued> = LazyLock::new(|| Authority::named("manual").issue("game"));

/// Takes `KEYS`, a route, through every hook.
const DRIVER: &str = r#"
test("it runs", function(t)
  t:list("vips", { "bob" })
  t:http("https://api.example.org", { body = "{}" })
  local route, admitted = t:route(KEYS), 0
  local claims, query = { sub = "bob" }, { name = "bob", token = "red" }
  for _, caller in ipairs { { query = query }, {}, { transport = "udp" }, { transport = "tcp" } } do
    for _, bytes in ipairs { "", "\1", "\1\2\3\255\5", "\7rcon", "\255\255\255\255hi", ("x"):rep(2000) } do
      caller.claims = claims
      local client = route:connect(caller)
      if not client.refused then
        admitted = admitted + 1
        for _ = 1, 8 do
          client:send(bytes)
          if client.server then client:receive(bytes) end
        end
        t:advance("1s")
        client:close()
      end
    end
  end
  assert(admitted > 0, "every client was refused, so no packet reached the script")
end)"#;

#[derive(Default)]
struct Page {
    path: PathBuf,
    blocks: Vec<Block>,
    links: Vec<String>,
    anchors: Vec<String>,
}

struct Block {
    language: String,
    line: usize,
    text: String,
}

#[test]
fn every_block_says_what_it_is() {
    for page in pages() {
        for block in &page.blocks {
            let is_known = LANGUAGES.contains(&&*block.language);
            assert!(is_known, "{}: mark it as one of {LANGUAGES:?}", page.place(block));
        }
    }
}

#[test]
fn every_lua_example_runs() {
    let mut examples = 0;
    for page in pages() {
        let folder = page.folder();
        for block in page.blocks_of("lua") {
            let test_file = if block.is_test() { block.file() } else { drive(block, &folder) };
            let exit = finish(&mut tollbridge(&folder, &["test", &test_file]));
            assert_eq!(exit.code, 0, "{}\n{}{}", page.place(block), exit.stdout, exit.stderr);
            examples += 1;
        }
    }
    assert!(examples > 0);
}

#[test]
fn every_config_passes_check() {
    let mut examples = 0;
    for page in pages() {
        let folder = page.folder();
        for block in page.blocks_of("yaml") {
            let parsed = serde_yaml::from_str(&block.text);
            supply_files(
                "",
                &parsed.unwrap_or_else(|why| panic!("{}: {why}", page.place(block))),
                &folder,
            );
            folder.write("config.yaml", &block.config());
            let mut check = tollbridge(&folder, &["check", "config.yaml"]);
            let variables = block.text.split("${").skip(1).filter_map(|rest| rest.split_once('}'));
            for (name, _) in variables.filter(|(name, _)| !name.contains(":-")) {
                check.env(name, "a-secret-that-is-long-enough-for-any-use");
            }
            let exit = finish(&mut check);
            assert_eq!(exit.code, 0, "{}\n{}", page.place(block), exit.stderr);
            examples += 1;
        }
    }
    assert!(examples > 0);
}

#[test]
fn every_relative_link_leads_somewhere() {
    let (mut links, mut broken) = (0, Vec::new());
    for page in pages() {
        for link in page.links.iter().filter(|link| !link.contains("://")) {
            let (file, anchor) = link.split_once('#').unwrap_or((link, ""));
            let target =
                if file.is_empty() { page.path.clone() } else { page.path.with_file_name(file) };
            let has_anchor = || Page::read(&target).anchors.iter().any(|it| it == anchor);
            if !(target.exists() && (anchor.is_empty() || has_anchor())) {
                broken.push(format!("{}: {link}", page.path.display()));
            }
            links += 1;
        }
    }
    assert!(links > 0 && broken.is_empty(), "{broken:#?}");
}

#[test]
fn the_manual_lists_the_whole_library() {
    let links = Page::read(Path::new("docs/reference/script-library.md")).links;
    for entry in fs::read_dir("scripts").unwrap() {
        let path = entry.unwrap().path().display().to_string();
        if path.ends_with(".lua") && !path.ends_with("_test.lua") {
            assert!(links.contains(&format!("../../{path}")), "{path}");
        }
    }
}

/// Writes a test file that runs a script, and gives its name.
fn drive(script: &Block, folder: &Folder) -> String {
    let chooses = script.text.contains(":connect_to(");
    let allow = r#"{ "udp://*:1-65535", "udp://10.0.0.0/8:1-65535", "udp://127.0.0.0/8:1-65535" }"#;
    let more = if chooses { format!(r#"upstream = "script", allow = {allow}"#) } else { "".into() };
    let decoder = if script.text.contains("on_message") { r#"decoder = "auto","# } else { "" };
    let http = r#"http = { allow = "https://api.example.org" }"#;
    let keys = format!("{{ scripts = {{ {:?} }}, {http}, {decoder} {more} }}", script.file());
    folder.write("driver_test.lua", &DRIVER.replace("KEYS", &keys));
    "driver_test.lua".into()
}

/// Makes the files that a config names and that its page does not show.
fn supply_files(key: &str, value: &Value, folder: &Folder) {
    match value {
        Value::Mapping(map) => {
            map.iter().for_each(|(key, it)| supply_files(key.as_str().unwrap_or(""), it, folder));
        }
        Value::Sequence(items) => items.iter().for_each(|it| supply_files(key, it, folder)),
        Value::String(name) if !name.contains([':', '/']) && !folder.path().join(name).exists() => {
            match key {
                "scripts" | "file" => folder.write(name, "function on_packet() end"),
                "decoder" if name.ends_with(".yaml") => folder
                    .write(name, &fs::read_to_string(format!("config/schemas/{name}")).unwrap()),
                "tokens" => folder.write(name, "token: 192.0.2.1:7777"),
                _ if name.ends_with(".txt") => folder.write(name, "bob"),
                "public_key" => folder.write(name, PUBLIC_KEY),
                "cert" => folder.write(name, &(ISSUED.cert_pem() + &ISSUED.key_pem())),
                "key" => folder.write(name, &ISSUED.key_pem()),
                "web" => fs::create_dir(folder.path().join(name)).unwrap(),
                "ca" => folder.write(name, &ISSUED.cert_pem()),
                _ => {}
            }
        }
        _ => {}
    }
}

fn pages() -> Vec<Page> {
    let folders = ["docs", "docs/guides", "docs/reference"].map(|it| fs::read_dir(it).unwrap());
    let docs = folders.into_iter().flatten().map(|entry| entry.unwrap().path());
    let docs = docs.filter(|path| path.extension().is_some_and(|it| it == "md"));
    docs.chain(["README.md".into(), "CONTRIBUTING.md".into()])
        .map(|path| Page::read(&path))
        .collect()
}

impl Page {
    fn read(path: &Path) -> Self {
        let markdown = fs::read_to_string(path).unwrap();
        let (mut page, mut text) = (Self { path: path.into(), ..Self::default() }, String::new());
        for (event, span) in Parser::new_ext(&markdown, Options::ENABLE_TABLES).into_offset_iter() {
            match event {
                Event::Start(Tag::Link { dest_url, .. } | Tag::Image { dest_url, .. }) => {
                    page.links.push(dest_url.into_string());
                }
                Event::Start(Tag::Heading { .. }) => text.clear(),
                Event::Start(Tag::CodeBlock(kind)) => {
                    let language = match kind {
                        CodeBlockKind::Fenced(language) => language.into_string(),
                        CodeBlockKind::Indented => String::new(),
                    };
                    let line = markdown[..span.start].matches('\n').count() + 1;
                    page.blocks.push(Block { language, line, text: String::new() });
                    text.clear();
                }
                Event::Text(more) | Event::Code(more) => text.push_str(&more),
                Event::End(TagEnd::Heading(_)) => page.anchors.push(anchor(&text)),
                Event::End(TagEnd::CodeBlock) => {
                    page.blocks.last_mut().unwrap().text = text.clone()
                }
                _ => {}
            }
        }
        page
    }

    fn blocks_of(&self, language: &str) -> impl Iterator<Item = &Block> {
        self.blocks.iter().filter(move |block| block.language == language)
    }

    /// Has each of the page's Lua blocks and schemas as a file, beside the files of any folder of
    /// `examples` that it links to.
    fn folder(&self) -> Folder {
        let folder = Folder::with(&[]);
        let examples = self.links.iter().filter_map(|link| link.strip_prefix("../../examples/"));
        let examples = examples.filter_map(|it| fs::read_dir(Path::new("examples").join(it)).ok());
        for file in examples.flatten().map(|entry| entry.unwrap()) {
            if let Ok(text) = fs::read_to_string(file.path()) {
                folder.write(file.file_name().to_str().unwrap(), &text);
            }
        }
        let schemas = self.blocks_of("yaml").filter(|block| block.is_schema());
        for block in self.blocks_of("lua").chain(schemas) {
            assert!(
                !folder.path().join(block.file()).exists(),
                "{}: name taken",
                self.place(block)
            );
            folder.write(&block.file(), &block.text);
        }
        folder
    }

    fn place(&self, block: &Block) -> String {
        format!("{}:{}", self.path.display(), block.line)
    }
}

impl Block {
    fn is_test(&self) -> bool {
        self.text.lines().any(|line| line.starts_with("test("))
    }

    fn is_schema(&self) -> bool {
        self.language == "yaml" && self.text.lines().any(|line| line.starts_with("protocol:"))
    }

    /// The block itself, or for a schema a config that uses it.
    fn config(&self) -> String {
        let ends = "listen: 'udp://:7777', upstream: 'udp://game:7777'";
        match self.is_schema() {
            true => format!("routes: {{game: {{{ends}, decoder: {}}}}}", self.file()),
            false => self.text.clone(),
        }
    }

    fn file(&self) -> String {
        let (mark, ending) = if self.is_schema() { ("# ", ".yaml") } else { ("-- ", ".lua") };
        let comment = self.text.lines().next().and_then(|line| line.strip_prefix(mark));
        let unnamed =
            || format!("line{}{}{ending}", self.line, if self.is_test() { "_test" } else { "" });
        comment
            .filter(|it| it.ends_with(ending) && !it.contains(' '))
            .map_or_else(unnamed, Into::into)
    }
}

/// As GitHub makes one of a heading.
fn anchor(heading: &str) -> String {
    let kept = heading.chars().filter(|it| it.is_alphanumeric() || " -_".contains(*it));
    kept.collect::<String>().to_lowercase().replace(' ', "-")
}
