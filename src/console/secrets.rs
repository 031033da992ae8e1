//! What a secret looks like, and which ones this process knows. Start at [`hide`].
//!
//! A secret is learnt where it comes in, so that whoever prints need not know of it. It is found
//! only while it is whole: hide a text before it is cut or quoted.

use std::cmp::Reverse;
use std::ops::Range;
use std::sync::{LazyLock, Mutex, MutexGuard, PoisonError};

use itertools::Itertools;
use regex::Regex;
use serde_json::Value;

pub const HIDDEN: &str = "<hidden>";

/// Shorter values, such as `1` or `off`, are no secret and turn up everywhere by chance.
pub const SHORTEST: usize = 6;

/// The endings that mark a name by themselves. `key` and `token` also end harmless names.
const TELLING: &str = "api[-_]?keys?|secrets?|secret[-_]?key[-_]?base|passwords?|passwd|passphrase|\
    credentials?|authorization|cookies?";

/// What stands before the secret in a header's value.
const SCHEME: &str = r"(?i:bearer|basic|token|api-?key)[ \t]+";

/// These take `user:password`, as curl's do.
const LOGIN_FLAGS: [&str; 4] = ["-u", "-U", "--user", "--proxy-user"];

/// The innermost `${NAME:-default}`.
static DEFAULT: LazyLock<Regex> = LazyLock::new(|| regex(r"\$\{(\w+):-([^{}]*)\}"));

/// The longest comes first, so that a shorter one does not break it up.
static KNOWN: Mutex<Vec<Secret>> = Mutex::new(Vec::new());

#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Secret {
    pub value: String,
    /// What stands in its place.
    pub shown: String,
    /// It may well be part of our own sentences and figures, as `warning` in `env.LOG = "warning"`
    /// is. So it is hidden only in what is sent to workers and what they say.
    pub is_common: bool,
}

impl Secret {
    pub fn new(value: &str) -> Self {
        Self { value: value.into(), shown: HIDDEN.into(), is_common: false }
    }

    /// Itself, and how it reads inside JSON and in a log that has a line for each of its lines.
    pub fn spellings(&self) -> Vec<Self> {
        let quoted = Value::from(self.value.as_str()).to_string();
        let values = [&self.value, &quoted[1..quoted.len() - 1]].into_iter();
        let values = values.chain(self.value.lines().map(str::trim)).unique();
        let long_enough = values.filter(|value| value.len() >= SHORTEST);
        long_enough.map(|value| Self { value: value.into(), ..self.clone() }).collect()
    }
}

fn known() -> MutexGuard<'static, Vec<Secret>> {
    KNOWN.lock().unwrap_or_else(PoisonError::into_inner)
}

/// From now on, these are hidden.
pub fn learn(secrets: impl IntoIterator<Item = Secret>) {
    let new = secrets.into_iter().flat_map(|secret| secret.spellings()).collect_vec();
    let mut known = known();
    *known = known.drain(..).chain(new).unique().collect();
    known.sort_by_key(|secret| Reverse(secret.value.len()));
}

/// Leaves cells' ids readable where a secret is part of one, as the key `ollama` often is.
pub fn spare(ids: &[&str]) {
    for secret in known().iter_mut() {
        secret.is_common |= ids.iter().any(|id| id.contains(&secret.value));
    }
}

/// The text without the secrets that were learnt, and without any that shows by its form.
pub fn hide(text: &str) -> String {
    let mut text = replace(text, known().iter().filter(|secret| !secret.is_common));
    for place in evident(&text).into_iter().rev() {
        text.replace_range(place, HIDDEN);
    }
    text
}

/// Like [`hide`], for a text that is not of our own making.
pub fn hide_all(text: &str) -> String {
    let text = replace(text, known().iter());
    hide(&text)
}

/// Puts in each secret's place what stands for it, in their order.
pub fn replace<'a>(text: &str, secrets: impl IntoIterator<Item = &'a Secret>) -> String {
    let secrets = secrets.into_iter();
    secrets.fold(text.into(), |text, secret| text.replace(&secret.value, &secret.shown))
}

/// A line of a spec with stars over its secrets, so that every other byte keeps its place.
pub fn masked(line: &str) -> String {
    // A line that is not valid TOML has given us nothing to learn.
    static SETTING: LazyLock<Regex> =
        LazyLock::new(|| regex(r#"([\w-]+)["']?\s*=\s*["']*([^\s"'{\[]*)"#));
    let mut places = evident(line);
    for setting in SETTING.captures_iter(line) {
        if is_secret(&setting[1], &setting[2]) {
            places.extend(setting.get(2).map(|value| value.range()));
        }
    }
    for secret in known().iter().filter(|secret| !secret.is_common) {
        places.extend(line.match_indices(&secret.value).map(|(at, value)| at..at + value.len()));
    }
    let mut bytes = line.as_bytes().to_vec();
    for place in places {
        bytes[place].fill(b'*');
    }
    String::from_utf8_lossy(&bytes).into_owned()
}

/// Where a text has a header's value, a named key, or the login or query of an address, in order.
fn evident(text: &str) -> Vec<Range<usize>> {
    static FORMS: LazyLock<Regex> = LazyLock::new(|| {
        let name = format!(r"[\w-]*(?i:{TELLING}|-(?:key|token|auth)|(?:access|auth|hf)_token)");
        let label = format!(r#"(?:^|[^\w/-]){name}\\?["']?[ \t]*[:=][ \t]*\\?["']?(?:{SCHEME})?"#);
        let value = format!(r#"(?:{label}|\b(?i:bearer)[ \t]+)(?<value>[^\s"'`,\\]+)"#);
        // A password may have a slash in it, unless it could be a port.
        let pair = r#"[^/\s"']*:[^/\s"']*|[^/\s"':\[]+:\d*[^\d/\s"'$][^\s"'@]*"#;
        // In `hf://gpt2@main`, what follows the `@` is a revision.
        regex(&format!(r#"{value}|://(?<pair>{pair})@|https?://(?<user>[^/\s"']+)@"#))
    });
    static QUERY: LazyLock<Regex> = LazyLock::new(|| regex(r#"https?://[^\s?"']+\?([^\s"'\\]+)"#));
    let mut places = Vec::new();
    for found in FORMS.captures_iter(text) {
        places.extend(found.name("pair").or(found.name("user")).map(|login| login.range()));
        // In "missing password: please give one", a word follows the name, and has no quote marks.
        let value = found.name("value").filter(|value| {
            let is_quoted = text[..value.start()].ends_with(['"', '\''])
                && text[value.end()..].starts_with(['"', '\'', '\\']);
            let is_word = !is_quoted && value.as_str().chars().all(char::is_alphabetic);
            could_be_secret(value.as_str()) && !is_word
        });
        places.extend(value.map(|value| value.range()));
    }
    places.extend(QUERY.captures_iter(text).filter_map(|found| Some(found.get(1)?.range())));
    places.sort_by_key(|place| place.start);
    let joined = places.into_iter().coalesce(|one, next| {
        if next.start < one.end { Ok(one.start..one.end.max(next.end)) } else { Err((one, next)) }
    });
    joined.collect()
}

/// The secrets that a spec, a part of one, or a list of arguments holds.
pub fn found_in(value: &Value) -> Vec<Secret> {
    let named = named_values(value).into_iter().filter(|(name, text)| is_secret(name, text));
    let mut found = named.map(|(_, text)| Secret::new(text)).collect_vec();
    add_secret_numbers(value, &mut found);
    let mut unset = value.clone();
    take_defaults(&mut unset);
    if unset != *value {
        found.extend(found_in(&unset));
    }
    found
}

/// Writes the innermost variables as they read when they are not set.
fn take_defaults(value: &mut Value) {
    match value {
        Value::String(text) => *text = DEFAULT.replace_all(text, "$2").into(),
        Value::Array(list) => list.iter_mut().for_each(take_defaults),
        Value::Object(table) => table.values_mut().for_each(take_defaults),
        _ => {}
    }
}

/// Whether a value under this name is a number that must be hidden, as a password of digits is.
pub fn is_secret_number(name: &str, value: &Value) -> bool {
    value.is_number() && is_telling_name(name) && could_be_secret(&value.to_string())
}

fn add_secret_numbers(value: &Value, found: &mut Vec<Secret>) {
    for (name, item) in value.as_object().into_iter().flatten() {
        if is_secret_number(name, item) {
            found.push(Secret::new(&item.to_string()));
        }
        add_secret_numbers(item, found);
    }
}

/// Every text in a value, however deep.
pub fn texts_in(value: &Value) -> Vec<&str> {
    match value {
        Value::String(text) => vec![text],
        Value::Array(list) => list.iter().flat_map(texts_in).collect(),
        Value::Object(table) => table.values().flat_map(texts_in).collect(),
        _ => Vec::new(),
    }
}

/// Each text that has a name, with that name: `name = "…"` in a table, and `--name …`, `name=…`,
/// `Name: …` or `${NAME:-…}` among words.
pub fn named_values(value: &Value) -> Vec<(&str, &str)> {
    static BEFORE: LazyLock<Regex> = LazyLock::new(|| regex(&format!(r"^\s*(?:{SCHEME})?")));
    let mut named = Vec::new();
    add_named_values(value, &mut named);
    for (_, text) in &mut named {
        // A worker may print a token without its `Bearer`.
        *text = text[BEFORE.find(text).map_or(0, |scheme| scheme.end())..].trim_end();
        let variable = text.strip_prefix("${").and_then(|rest| rest.strip_suffix('}'));
        if let Some((_, default)) = variable.and_then(|inside| inside.split_once(":-")) {
            *text = default;
        }
    }
    named
}

fn add_named_values<'a>(value: &'a Value, named: &mut Vec<(&'a str, &'a str)>) {
    match value {
        Value::Object(table) => {
            for (name, item) in table {
                // A table's name says little of its keys, as in [models.secret], unless it wraps a value.
                let is_wrapper = item
                    .as_object()
                    .is_none_or(|table| table.len() == 1 && table.contains_key("value"));
                if is_wrapper && (item.is_string() || is_secret_name(name)) {
                    named.extend(texts_in(item).into_iter().map(|text| (name.as_str(), text)));
                }
                let is_prose = ["prompt", "description", "hint"].contains(&name.as_str());
                if !(is_prose && item.is_string()) {
                    add_named_values(item, named);
                }
            }
        }
        Value::Array(list) => {
            add_named_words(&list.iter().filter_map(Value::as_str).collect_vec(), named);
            list.iter().for_each(|item| add_named_values(item, named));
        }
        // One text may be a whole command line, as after `sh -c`.
        Value::String(text) => {
            static WORD: LazyLock<Regex> = LazyLock::new(|| regex(r#"(?:"[^"]*"|'[^']*'|\S)+"#));
            let whole = WORD.find_iter(text).map(|word| word.as_str()).collect_vec();
            // Quote marks may hold one value, or another command line.
            for words in [whole, text.split_whitespace().collect()] {
                add_named_words(&words.into_iter().map(unquoted).collect_vec(), named);
            }
            let defaults = DEFAULT.captures_iter(text).map(|found| found.extract().1);
            named.extend(defaults.map(|[variable, default]| (variable, default)));
            named.extend(text.split_once(':').filter(|(name, _)| !name.contains([' ', '/'])));
            named.extend(evident(text).into_iter().flat_map(|place| credentials(text, place)));
        }
        _ => {}
    }
}

fn add_named_words<'a>(words: &[&'a str], named: &mut Vec<(&'a str, &'a str)>) {
    let settings = words.iter().filter_map(|word| word.split_once('='));
    named.extend(settings.map(|(name, value)| (name, unquoted(value))));
    let pairs = words.iter().copied().tuple_windows();
    // A header may be a list of its name and its value.
    let is_header = |name: &str| words.len() == 2 && !name.contains(['=', ':', '/']);
    let logins = pairs.clone().filter(|(flag, _)| LOGIN_FLAGS.contains(flag));
    let joined =
        words.iter().filter_map(|word| word.strip_prefix("-u").or(word.strip_prefix("--user=")));
    let logins = logins.map(|(_, login)| login).chain(joined);
    named.extend(logins.filter_map(|login| Some(("password", password_of(login)?))));
    named.extend(pairs.filter(|(name, _): &(&str, &str)| {
        name.starts_with('-') || is_header(name) && is_telling_name(name)
    }));
}

fn unquoted(word: &str) -> &str {
    word.trim_matches(['"', '\''])
}

/// In `python -u train.py:main` and `${LOGIN:-guest}`, the colon is no login's.
fn password_of(login: &str) -> Option<&str> {
    let (user, password) = login.split_once(':')?;
    (!user.ends_with(".py") && !password.starts_with(['/', '-'])).then_some(password)
}

/// The parts of an evident secret that must stay hidden wherever else they turn up. The user's
/// name in a login is none, and neither is most of a query.
fn credentials(text: &str, place: Range<usize>) -> Vec<(&str, &str)> {
    let (before, found) = (&text[..place.start], &text[place]);
    if before.ends_with('?') {
        found.split('&').filter_map(|pair| pair.split_once('=')).collect()
    } else if before.ends_with("://") {
        found.split_once(':').map(|(_, password)| ("password", password)).into_iter().collect()
    } else {
        vec![("secret", found)]
    }
}

/// Whether a text that has this name is a secret.
pub fn is_secret(name: &str, text: &str) -> bool {
    is_secret_name(name) && could_be_secret(text)
}

/// A special token, such as `<eos>`, a placeholder, a variable and another flag are no secrets.
pub fn could_be_secret(text: &str) -> bool {
    let is_harmless = ["<", "[", "{{", "${", "--"].iter().any(|start| text.starts_with(start));
    text.len() >= SHORTEST && !is_harmless
}

pub fn is_secret_name(name: &str) -> bool {
    static SHORT: LazyLock<Regex> = LazyLock::new(|| {
        // These words also end "monkey" and "oauth".
        let words = "(?i:(^|[-_.])(key|token|auth))|[a-z](Key|Token|Auth)";
        // Compilers have passes too, and `PWD` alone is a folder.
        let passwords = "(?i:(^--|(db|user|admin|proxy)[-_])pass|[-_.]pwd)|^pwd";
        regex(&format!("({words}|{passwords})$"))
    });
    is_telling_name(name) || SHORT.is_match(name)
}

/// Whether nothing but a secret has this name, unlike with `sort_key` or `pad_token`.
pub fn is_telling_name(name: &str) -> bool {
    static ENDING: LazyLock<Regex> = LazyLock::new(|| regex(&format!("(?i:{TELLING})$")));
    ENDING.is_match(name)
}

fn regex(pattern: &str) -> Regex {
    Regex::new(pattern).expect("the pattern is valid")
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_secret_that_was_never_learnt_is_known_by_its_form() {
        for (text, shown) in [
            ("sent Authorization: Bearer abc123xyz.", "sent Authorization: Bearer <hidden>"),
            ("error: x-api-key: abc123xyz", "error: x-api-key: <hidden>"),
            ("{'X-Auth-Token': 'abc123xyz'}", "{'X-Auth-Token': '<hidden>'}"),
            ("Namespace(api_key='abc123xyz', n=1)", "Namespace(api_key='<hidden>', n=1)"),
            ("https://me:pw@host/a?sig=1 failed", "https://<hidden>@host/a?<hidden> failed"),
        ] {
            assert_eq!(hide(text), shown);
        }
    }

    #[test]
    fn what_only_resembles_one_is_kept() {
        for text in [
            "m/x/secret=no/threads=1",
            "next_token: 123456",
            "missing password: please give one",
            "Authorization: Bearer ${TOKEN}",
            "hf://owner/repo@main/model.onnx",
            "http://host:8080/owner/repo@main",
        ] {
            assert_eq!(hide(text), text);
        }
    }

    #[test]
    fn a_secret_is_found_whole_whatever_it_holds() {
        for (holder, secret) in [
            (json!(["sh", "-c", "get --token 'two words' now"]), "two words"),
            (json!(["sh", "-c", "TOKEN=\"two words\" get"]), "two words"),
            (json!(["--password", "-abcdefgh"]), "-abcdefgh"),
            (json!(["serve", "${API_KEY:-abcdefgh}"]), "abcdefgh"),
            (json!(["--token", "${A:-${B:-abcdefgh}}"]), "abcdefgh"),
            (json!(["-u", "${LOGIN:-me:abcdefgh}"]), "abcdefgh"),
            (json!(["${FLAG:---token}", "abcdefgh"]), "abcdefgh"),
            (json!(["https://host/${FIRST:-${MY_TOKEN:-abcdefgh}}/v1"]), "abcdefgh"),
            (json!(["https://me:abcd/efgh@host/"]), "abcd/efgh"),
        ] {
            assert!(found_in(&holder).contains(&Secret::new(secret)), "{holder}");
        }
    }

    #[test]
    fn a_script_or_a_user_alone_is_no_login() {
        for word in ["train.py:function", "somebody", "${LOGIN:-somebody}", "https://example"] {
            assert!(found_in(&json!(["run", "-u", word])).is_empty(), "{word}");
        }
    }

    #[test]
    fn a_secret_is_found_wherever_a_spec_can_hold_one() {
        for holder in [
            json!({ "headers": { "Authorization": "Bearer abcdefgh" } }),
            json!(["--header", "Authorization: Basic abcdefgh"]),
            json!(["api-key: abcdefgh"]),
            json!(["--token", "${TOKEN:-abcdefgh}"]),
            json!(["--token=${TOKEN:-abcdefgh}"]),
            json!({ "arguments": "serve --token abcdefgh" }),
            json!(["curl", "-u", "me:abcdefgh"]),
            json!(["curl", "-ume:abcdefgh"]),
            json!(["--db-pass", "abcdefgh"]),
            json!(["MYSQL_PWD=abcdefgh"]),
            json!({ "env": { "SECRET_KEY_BASE": "abcdefgh" } }),
            json!(["sh", "-c", "curl --user 'me:abcdefgh' host"]),
            json!(["--config", r#"{"api_key": "abcdefgh"}"#]),
            json!({ "url": "https://me:abcdefgh@host/" }),
            json!({ "url": "https://host/?a=1&token=abcdefgh" }),
        ] {
            let found = found_in(&holder).into_iter().map(|secret| secret.value).unique();
            assert_eq!(found.collect_vec(), ["abcdefgh"], "{holder}");
        }
    }
}
