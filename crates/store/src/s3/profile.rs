//! Finds a profile's settings in `~/.aws/config` and `~/.aws/credentials`, by the rules of the AWS CLI.

use std::collections::BTreeMap;
use std::path::PathBuf;

use configparser::ini::Ini;

use super::variables::Variables;

/// Values by their lower-case names.
pub type Settings = BTreeMap<String, String>;

/// The settings that belong together. The first is the access key.
const CREDENTIAL_KEYS: [&str; 3] = ["aws_access_key_id", "aws_secret_access_key", "aws_session_token"];

/// The settings of the profile that `AWS_PROFILE` names, or of the default one. `endpoint_url` is set to
/// the endpoint that applies to S3.
pub fn load(variables: &Variables) -> Result<Settings, String> {
    let read = |variable: &str, file: &str| {
        let in_home = || variables.get("HOME").map(|home| PathBuf::from(home).join(".aws").join(file));
        let Some(path) = variables.get(variable).map(PathBuf::from).or_else(in_home) else {
            return Ok(vec![]);
        };
        // The AWS CLI also ignores a file that it cannot open.
        let text = record::decode_text(std::fs::read(&path).unwrap_or_default());
        parse(text).map_err(|reason| format!("{} cannot be parsed: {reason}", path.display()))
    };
    let (config, credentials) =
        (read("AWS_CONFIG_FILE", "config")?, read("AWS_SHARED_CREDENTIALS_FILE", "credentials")?);
    Ok(select(variables.get("AWS_PROFILE").map_or("default", String::as_str), &config, &credentials))
}

struct Section {
    header: String,
    settings: Settings,
}

/// Configured like Python's `configparser`, which the AWS CLI uses. An error quotes no line, as it may be a secret.
fn parse(text: String) -> Result<Vec<Section>, String> {
    let mut syntax = Ini::new_cs().defaults();
    syntax.multiline = true;
    syntax.enable_inline_comments = false;
    // Lines before the first header belong to no profile.
    syntax.default_section = String::new();
    let mut sections = Vec::new();
    for (header, values) in Ini::new_from_defaults(syntax).read(text)? {
        let settings = values.into_iter().map(|(name, value)| Some((name.to_ascii_lowercase(), value?)));
        let settings =
            settings.collect::<Option<_>>().ok_or("a line is neither `[section]` nor `name = value`")?;
        sections.push(Section { header, settings });
    }
    Ok(sections)
}

/// The profile `name` from both files. The credentials file takes precedence.
fn select(name: &str, config: &[Section], credentials: &[Section]) -> Settings {
    let mut profile =
        find(config, |header| is_header(header, "profile", name) || header == "default" && name == "default");
    let overrides = find(credentials, |header| header == name);
    // The key, its secret and its token all come from one file.
    if overrides.contains_key(CREDENTIAL_KEYS[0]) {
        profile.retain(|name, _| !CREDENTIAL_KEYS.contains(&name.as_str()));
        profile.extend(overrides);
    } else {
        profile.extend(overrides.into_iter().filter(|(name, _)| !CREDENTIAL_KEYS.contains(&name.as_str())));
    }
    let services =
        profile.get("services").map(|name| find(config, |header| is_header(header, "services", name)));
    let endpoint = services.as_ref().and_then(s3_endpoint).or_else(|| profile.remove("endpoint_url"));
    // The CLI reads the profile's own `s3` block only with a plugin. Ignoring it would send another store's
    // requests to AWS.
    profile.extend(endpoint.or_else(|| s3_endpoint(&profile)).map(|url| ("endpoint_url".into(), url)));
    profile
}

/// The last section that matches, with what it inherits from `[DEFAULT]`, and without empty values.
fn find(sections: &[Section], matches: impl Fn(&str) -> bool) -> Settings {
    let Some(section) = sections.iter().rfind(|section| matches(&section.header)) else {
        return Settings::new();
    };
    let inherited = sections.iter().filter(|section| section.header == "DEFAULT");
    let mut settings: Settings =
        inherited.chain([section]).flat_map(|section| section.settings.clone()).collect();
    settings.retain(|_, value| !value.is_empty());
    settings
}

/// Whether a header of the config file is `[KIND NAME]`. The name may be quoted as in a shell.
fn is_header(header: &str, kind: &str, name: &str) -> bool {
    shlex::split(header).is_some_and(|words| words == [kind, name])
}

/// The `endpoint_url` among the indented lines under `s3 =`.
fn s3_endpoint(settings: &Settings) -> Option<String> {
    Ini::new().read(settings.get("s3")?.clone()).ok()?.get("default")?.get("endpoint_url")?.clone()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The profile `name` of these files, as `name=value` in order of name.
    fn profile(name: &str, config: &str, credentials: &str) -> Result<Vec<String>, String> {
        let home = tempfile::tempdir().unwrap();
        std::fs::create_dir(home.path().join(".aws")).unwrap();
        std::fs::write(home.path().join(".aws/config"), config).unwrap();
        std::fs::write(home.path().join(".aws/credentials"), credentials).unwrap();
        let variables = [("HOME", home.path().to_str().unwrap()), ("AWS_PROFILE", name)];
        let settings = load(&variables.map(|(name, value)| (name.into(), value.into())).into())?;
        Ok(settings.iter().map(|(name, value)| format!("{name}={value}")).collect())
    }

    #[test]
    fn a_comment_may_follow_a_header_but_not_a_value() {
        let credentials = "[default]\naws_access_key_id = home\n# region = no\n  ; region = no\n\
            [prod] # production\naws_access_key_id = work\n[test];x\naws_access_key_id = a#b ;c\n";
        for (name, key) in [("default", "home"), ("prod", "work"), ("test", "a#b ;c")] {
            assert_eq!(profile(name, "", credentials).unwrap(), [format!("aws_access_key_id={key}")]);
        }
    }

    #[test]
    fn only_the_config_file_puts_profile_before_a_name() {
        let (prefixed, bare) = ("[profile lab]\nregion = a\n", "[lab]\nregion = b\n");
        assert_eq!(profile("lab", &[prefixed, bare].concat(), "").unwrap(), ["region=a"]);
        assert_eq!(profile("lab", "", &[bare, prefixed].concat()).unwrap(), ["region=b"]);
        assert_eq!(profile("lab", bare, prefixed).unwrap(), [""; 0]);
        assert_eq!(profile("my lab", "[profile  'my lab']\nregion = c\n", "").unwrap(), ["region=c"]);
    }

    #[test]
    fn the_default_profile_has_two_spellings_and_the_later_wins() {
        let (prefixed, bare) = ("[profile default]\nregion = a\n", "[default]\nregion = b\n");
        assert_eq!(profile("default", &[prefixed, bare].concat(), "").unwrap(), ["region=b"]);
        assert_eq!(profile("default", &[bare, prefixed].concat(), "").unwrap(), ["region=a"]);
    }

    #[test]
    fn a_profile_inherits_from_the_upper_case_default_only() {
        let config = "[DEFAULT]\nregion = a\n[default]\noutput = json\n[profile lab]\n";
        assert_eq!(profile("lab", config, "").unwrap(), ["region=a"]);
    }

    #[test]
    fn case_matters_in_a_header_but_not_in_a_setting() {
        assert_eq!(profile("Lab", "", "[Lab]\nREGION: Aa\n[lab]\nregion = b\n").unwrap(), ["region=Aa"]);
    }

    #[test]
    fn a_file_from_windows_is_read() {
        let credentials = "\u{feff}[lab]\r\n  region = a\r\n  output = b=\r\n";
        assert_eq!(profile("lab", "", credentials).unwrap(), ["output=b=", "region=a"]);
    }

    #[test]
    fn nested_settings_are_not_the_profiles_own() {
        let config = "[default]\nregion = a\nsts =\n  region = b\n  endpoint_url = c\noutput = json\n";
        let expected = ["output=json", "region=a", "sts=\nregion = b\nendpoint_url = c"];
        assert_eq!(profile("default", config, "").unwrap(), expected);
    }

    #[test]
    fn the_endpoint_comes_from_services_then_the_profile_then_its_s3_block() {
        let services = "[services local]\nsts =\n  endpoint_url = no\ns3 =\n  endpoint_url = http://a:1\n";
        let lines =
            ["services = local\n", "endpoint_url = http://b:1\n", "s3 =\n  endpoint_url = http://c:1\n"];
        for (first, host) in ["a", "b", "c"].into_iter().enumerate() {
            let config = format!("{services}[default]\n{}", lines[first..].concat());
            assert_eq!(profile("default", &config, "").unwrap()[0], format!("endpoint_url=http://{host}:1"));
        }
    }

    #[test]
    fn credentials_are_never_mixed_from_both_files() {
        let config = "[default]\naws_access_key_id = a\naws_session_token = b\n";
        let from_config = ["aws_access_key_id=a", "aws_session_token=b"];
        assert_eq!(profile("default", config, "[default]\naws_session_token = c\n").unwrap(), from_config);
        let credentials = "[default]\naws_access_key_id = d\n";
        assert_eq!(profile("default", config, credentials).unwrap(), ["aws_access_key_id=d"]);
    }

    #[test]
    fn a_broken_header_is_an_error_that_names_the_file_and_quotes_nothing() {
        for header in ["[secret", "secret]"] {
            let error = profile("default", "", &format!("[default]\n{header}\nregion = a\n")).unwrap_err();
            assert!(
                error.contains(".aws/credentials cannot be parsed") && !error.contains("secret"),
                "{error}"
            );
        }
    }
}
