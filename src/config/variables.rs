//! `${VAR}`, `${VAR:-default}` and `$$` in values.

use super::problems::{ValueError, invalid};

/// Looks up an environment variable.
pub type Env<'a> = &'a dyn Fn(&str) -> Option<String>;

pub fn process_env(name: &str) -> Option<String> {
    std::env::var(name).ok()
}

/// What a variable holds is never expanded again.
pub fn expand(mut text: &str, env: Env<'_>) -> Result<String, ValueError> {
    let mut expanded = String::new();
    while let Some((before, after)) = text.split_once('$') {
        expanded.push_str(before);
        text = if let Some(opened) = after.strip_prefix('{') {
            let (reference, rest) = opened.split_once('}').ok_or_else(malformed)?;
            expanded.push_str(&look_up(reference, env)?);
            rest
        } else {
            expanded.push('$');
            after.strip_prefix('$').unwrap_or(after)
        };
    }
    Ok(expanded + text)
}

pub fn has_variable(text: &str) -> bool {
    text.split("$$").any(|part| part.contains("${"))
}

/// Escapes `text` so that expanding it changes nothing.
pub fn escape(text: &str) -> String {
    text.replace('$', "$$")
}

fn look_up(reference: &str, env: Env<'_>) -> Result<String, ValueError> {
    let (name, default) = match reference.split_once(":-") {
        Some((name, default)) => (name, Some(default)),
        None => (reference, None),
    };
    let plain = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_');
    if name.is_empty() || !plain || reference.contains("${") {
        return Err(malformed());
    }
    match (env(name), default) {
        (Some(value), Some(default)) if value.is_empty() => Ok(default.into()),
        (Some(value), _) => Ok(value),
        (None, Some(default)) => Ok(default.into()),
        (None, None) => invalid(
            format!("the variable `{name:.64}` is not set"),
            format!("set it, or unless it is a secret give a default: `${{{name:.64}:-default}}`"),
        ),
    }
}

fn malformed() -> ValueError {
    ValueError::new(
        "this is not a reference to a variable",
        "write `${NAME}` or `${NAME:-default}`, not nested, or `$$` for a dollar sign",
    )
}
