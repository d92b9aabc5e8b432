//! The secrets that a worker was given, and keeping them out of all that it sends.

use std::collections::BTreeMap;

#[cfg(any(feature = "http", feature = "shell"))]
use tickwheel_common::action::Setting;

const MASK: &str = "***";
/// Shorter lines of a secret, like the braces of JSON, are not masked by themselves.
const SHORTEST_LINE: usize = 4;
const VARIABLE_PREFIX: &str = "TICKWHEEL_SECRET_";

#[derive(Clone, Default)]
pub(crate) struct Secrets {
    by_name: BTreeMap<String, String>,
    /// Each value, its lines, and its form inside a JSON string. The longest come first, as one may contain another.
    hidden: Vec<String>,
}

impl Secrets {
    /// The variables `TICKWHEEL_SECRET_<NAME>`.
    pub fn from_env() -> Self {
        let variables =
            std::env::vars_os().filter_map(|(name, value)| name.into_string().ok().zip(value.into_string().ok()));
        variables.fold(Self::default(), |mut secrets, (variable, value)| {
            if let Some(name) = variable.strip_prefix(VARIABLE_PREFIX) {
                secrets.add(name.to_owned(), value);
            }
            secrets
        })
    }

    pub fn add(&mut self, name: String, value: String) {
        let quoted = serde_json::Value::from(value.trim()).to_string();
        // A key that is printed unquoted or indented keeps only its lines.
        let lines = value.lines().map(str::trim).filter(|line| line.len() >= SHORTEST_LINE);
        let joined = value.split_whitespace().collect::<Vec<_>>().join(" ");
        let forms = [value.trim(), &joined, &quoted[1..quoted.len() - 1]].into_iter().chain(lines);
        self.hidden.extend(forms.filter(|text| !text.is_empty()).map(str::to_owned));
        self.hidden.sort_by(|a, b| (b.len(), b).cmp(&(a.len(), a)));
        self.hidden.dedup();
        self.by_name.insert(name, value);
    }

    pub fn get(&self, name: &str) -> anyhow::Result<&str> {
        self.by_name.get(name).map(String::as_str).ok_or_else(|| {
            anyhow::anyhow!(
                "this worker has no secret named {name:?}; start it with {VARIABLE_PREFIX}{name} or --secrets-dir"
            )
        })
    }

    #[cfg(any(feature = "http", feature = "shell"))]
    pub fn resolve(&self, setting: &Setting) -> anyhow::Result<String> {
        match setting {
            Setting::Text(text) => Ok(text.clone()),
            Setting::Secret(named) => Ok([&named.prefix, self.get(&named.secret)?].concat()),
        }
    }

    pub fn mask(&self, text: String) -> String {
        self.hidden
            .iter()
            .fold(text, |text, secret| if text.contains(secret) { text.replace(secret, MASK) } else { text })
    }

    /// Masks text that more will follow. An end that may be the start of a secret is left in `text`.
    #[cfg(any(feature = "http", feature = "shell", test))]
    pub fn mask_so_far(&self, text: &mut String) -> String {
        let unfinished = |secret: &String| {
            let earliest = text.len().saturating_sub(secret.len() - 1);
            (earliest..text.len()).find(|&start| secret.as_bytes().starts_with(&text.as_bytes()[start..]))
        };
        let mut cut = self.hidden.iter().filter_map(unfinished).min().unwrap_or(text.len());
        // The cut must not go through a whole secret either.
        let across = |secret: &String, cut: usize| {
            (cut.saturating_sub(secret.len() - 1)..cut)
                .find(|&start| text.as_bytes()[start..].starts_with(secret.as_bytes()))
        };
        while let Some(start) = self.hidden.iter().find_map(|secret| across(secret, cut)) {
            cut = start;
        }
        let rest = text.split_off(cut);
        self.mask(std::mem::replace(text, rest))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_secret_of_several_lines_is_masked_however_they_are_spaced() {
        let mut secrets = Secrets::default();
        secrets.add("KEY".to_owned(), "{\r\n  first  line\r\n  second\r\n}\r\n".to_owned());
        assert_eq!(
            secrets.mask("{ first line second }, > first  line\n> second {}".to_owned()),
            "***, > ***\n> *** {}"
        );
    }

    #[test]
    fn a_secret_is_masked_wherever_the_output_is_cut() {
        let mut secrets = Secrets::default();
        for value in ["abab", "ab", "two\nlines é"] {
            secrets.add(value.to_owned(), value.to_owned());
        }
        let text = "1 abab 2 two\nlines é 3 \"two\\nlines é\" ab a";
        for (cut, _) in text.char_indices() {
            let mut pending = text[..cut].to_owned();
            let first = secrets.mask_so_far(&mut pending);
            pending.push_str(&text[cut..]);
            let all = [first, secrets.mask_so_far(&mut pending), secrets.mask(pending)].concat();
            assert_eq!(all, "1 *** 2 *** 3 \"***\" *** a", "cut at {cut}");
        }
    }
}
