//! `--serve COMMAND`: splits the command into arguments, and only then fills in each `{NAME}`, so that no value is ever
//! read as shell text.

use anyhow::{Context, bail, ensure};

const SHELL_OPERATORS: [&str; 10] = ["|", "||", "&", "&&", ";", "<", ">", ">>", "2>", "2>&1"];

pub struct ServeCommand(Vec<String>);

impl ServeCommand {
    pub fn parse(command: &str) -> anyhow::Result<Self> {
        let mut words = shlex::split(command).context("--serve: a quote is not closed")?;
        if let Some(operator) = words.iter().find(|word| SHELL_OPERATORS.contains(&word.as_str())) {
            bail!("--serve runs no shell, so {operator} has no meaning there; put the command in a script");
        }
        let program = words.first().context("--serve needs a command")?;
        if program.split_once('=').is_some_and(|(variable, _)| is_name(variable)) {
            words.insert(0, "env".into());
        }
        Ok(Self(words))
    }

    pub fn has_placeholder(&self, name: &str) -> bool {
        self.0.iter().any(|word| word.contains(&format!("{{{name}}}")))
    }

    /// The program and its arguments. Other braces, as in JSON or after `$`, stay as they are.
    pub fn arguments(&self, values: &[(&str, &str)]) -> anyhow::Result<Vec<String>> {
        let fill = |word: &String| {
            let mut pieces = word.split('{');
            let mut filled = pieces.next().unwrap_or_default().to_owned();
            for piece in pieces {
                let placeholder = piece.split_once('}').filter(|(name, _)| is_name(name));
                let value = placeholder.and_then(|(name, _)| values.iter().find(|(known, _)| *known == name));
                match (placeholder, value) {
                    (Some((_, rest)), Some((_, value))) => filled.extend([value, rest]),
                    (Some((name, _)), None) => {
                        ensure!(
                            filled.ends_with('$'),
                            "--serve has {{{name}}}, but no --vary {name}=… gives its values"
                        );
                        filled.extend(["{", piece]);
                    }
                    (None, _) => filled.extend(["{", piece]),
                }
            }
            Ok(filled)
        };
        self.0.iter().map(fill).collect()
    }
}

fn is_name(text: &str) -> bool {
    !text.is_empty() && text.chars().all(|c| c.is_ascii_alphanumeric() || matches!(c, '_' | '-'))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_value_stays_one_argument_whatever_it_holds() {
        let command =
            ServeCommand::parse(r#"GPU={n} serve -np {n} --json '{"k":{n}}' '${HOME}' {v}"#).unwrap();
        let arguments = command.arguments(&[("n", "4"), ("v", "a b; $(rm) {n}")]).unwrap();
        assert_eq!(
            arguments,
            ["env", "GPU=4", "serve", "-np", "4", "--json", r#"{"k":4}"#, "${HOME}", "a b; $(rm) {n}"]
        );
        assert!(command.arguments(&[("n", "4")]).unwrap_err().to_string().contains("no --vary v="));
    }

    #[test]
    fn what_needs_a_shell_is_refused() {
        for bad in ["", "serve 'open", "cd x && serve", "serve > log", "serve &"] {
            assert!(ServeCommand::parse(bad).is_err(), "{bad}");
        }
    }
}
