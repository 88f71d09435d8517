//! `tollbridge completions` and `tollbridge man`

use std::io;

use clap::{Command, CommandFactory};
use clap_complete::Shell;
use clap_mangen::Man;

use super::{Cli, CommandResult, say};

const CLOSING_SECTIONS: &str = r#".SH ENVIRONMENT
.TP
.B TOLLBRIDGE_CONFIG
The config file, where a command is given none.
.TP
.BR TOLLBRIDGE_ADMIN ", " TOLLBRIDGE_ADMIN_TOKEN
The admin port's address and token, where the config has none.
.TP
.B RUST_LOG
How much is logged, such as \fBwarn\fR or \fBdebug\fR.
.SH SIGNALS
SIGHUP reloads the config. SIGTERM and SIGINT drain the sessions and stop; a second one cuts the wait short.
.SH "EXIT STATUS"
0 for success, 1 for a failed run or check, and 2 for wrong usage."#;

#[derive(clap::Args)]
#[command(after_help = "Example:
  tollbridge completions bash > ~/.local/share/bash-completion/completions/tollbridge")]
pub struct Completions {
    #[arg(ignore_case = true)]
    shell: Shell,
}

pub fn completions(Completions { shell }: Completions) -> CommandResult {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), "tollbridge", &mut script);
    say(String::from_utf8(script)?.trim_end());
    Ok(())
}

/// One page, with a subsection for each command.
pub fn man() -> CommandResult {
    let cli = Cli::command();
    let opening: [Section; _] =
        [Man::render_title, Man::render_name_section, Man::render_synopsis_section];
    let whole = Man::new(cli.clone());
    let mut page = roff(&whole, &opening)? + &roff(&whole, &[Man::render_options_section])?;
    page += ".SH COMMANDS\n";
    for (name, command) in commands_of("tollbridge", &cli) {
        let man = Man::new(command.clone().bin_name(&name).disable_help_flag(true));
        let mut text =
            roff(&man, &[Man::render_synopsis_section, Man::render_description_section])?;
        if command.get_arguments().next().is_some() {
            text += &roff(&man, &[Man::render_options_section])?;
        }
        let lines = text.lines().map(|line| if line.starts_with(".SH") { ".PP" } else { line });
        let body: Vec<_> = lines.skip_while(|&line| line != ".PP").skip(1).collect();
        page += &format!(".SS \"{name}\"\n{}\n", body.join("\n"));
    }
    say(page + CLOSING_SECTIONS);
    Ok(())
}

/// Lists the subcommands at any depth, each with its full name.
fn commands_of<'a>(parent_name: &str, parent: &'a Command) -> Vec<(String, &'a Command)> {
    let with_its_own = |command: &'a Command| {
        let name = format!("{parent_name} {}", command.get_name());
        [(name.clone(), command)].into_iter().chain(commands_of(&name, command))
    };
    parent.get_subcommands().flat_map(with_its_own).collect()
}

type Section = fn(&Man, &mut dyn io::Write) -> io::Result<()>;

fn roff(man: &Man, sections: &[Section]) -> io::Result<String> {
    let mut text = Vec::new();
    sections.iter().try_for_each(|section| section(man, &mut text))?;
    Ok(String::from_utf8_lossy(&text).into())
}
