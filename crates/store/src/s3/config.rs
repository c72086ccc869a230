//! An S3 client's settings, from the variables and files that AWS's own tools read.

use std::collections::BTreeMap;
use std::time::Duration;

use object_store::aws::{AmazonS3Builder, AmazonS3ConfigKey as Key};
use object_store::{BackoffConfig, ClientConfigKey, RetryConfig};

use super::profile;

pub const NO_CREDENTIALS: &str = "no S3 credentials were found; set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, \
    or AWS_PROFILE, or AWS_SKIP_SIGNATURE=true for a public bucket";

pub type Variables = BTreeMap<String, String>;

pub fn variables() -> Variables {
    let text = |(name, value): (std::ffi::OsString, std::ffi::OsString)| {
        Some((name.into_string().ok()?, value.into_string().ok()?.trim().to_owned()))
    };
    std::env::vars_os().filter_map(text).filter(|(_, value)| !value.is_empty()).collect()
}

/// Touches no network.
pub fn builder(variables: &Variables) -> Result<AmazonS3Builder, String> {
    let backoff = BackoffConfig { max_backoff: Duration::from_secs(1), ..BackoffConfig::default() };
    let mut builder = AmazonS3Builder::new()
        .with_retry(RetryConfig { backoff, max_retries: 3, retry_timeout: Duration::from_secs(300) })
        .with_config(Key::Client(ClientConfigKey::ConnectTimeout), "3s")
        .with_config(Key::Client(ClientConfigKey::Timeout), "120s")
        .with_disable_bulk_delete(true);
    let set = |name: &str| variables.contains_key(name);
    let own_keys =
        set("AWS_ACCESS_KEY_ID") || set("AWS_SECRET_ACCESS_KEY") || set("AWS_WEB_IDENTITY_TOKEN_FILE");
    for (name, value) in profile::load(variables)? {
        let key = match name.as_str() {
            "aws_access_key_id" if !own_keys => Key::AccessKeyId,
            "aws_secret_access_key" if !own_keys => Key::SecretAccessKey,
            "aws_session_token" if !own_keys => Key::Token,
            "region" if !set("AWS_DEFAULT_REGION") => Key::Region,
            "endpoint_url" => Key::Endpoint,
            _ => continue,
        };
        builder = builder.with_config(key, value);
    }
    for (name, value) in variables.iter().filter(|(name, _)| name.starts_with("AWS_")) {
        if let Ok(key) = name.to_ascii_lowercase().parse() {
            builder = builder.with_config(key, value);
        }
    }
    let endpoint = endpoint(&builder);
    if let Some(endpoint) = &endpoint {
        if !endpoint.starts_with("http://") && !endpoint.starts_with("https://")
            || net::Endpoint::parse(endpoint).is_err()
        {
            return Err("AWS_ENDPOINT_URL must be a URL that starts with http:// or https://".into());
        }
        builder = builder.with_allow_http(endpoint.starts_with("http://"));
    }
    let has = |key| builder.get_config_value(&key).is_some();
    let keys = [Key::AccessKeyId, Key::SecretAccessKey, Key::Token, Key::Region];
    // These go into a header, and the client panics on what a header cannot hold.
    if keys
        .iter()
        .filter_map(|key| builder.get_config_value(key))
        .any(|text| !text.bytes().all(|byte| (32..127).contains(&byte)))
    {
        return Err("an S3 key, token or region holds a character that is not printable ASCII".into());
    }
    let yes = |name| variables.get(name).is_some_and(|value: &String| value.eq_ignore_ascii_case("true"));
    // An instance's role is good only at AWS, so no other store makes us wait for the metadata service.
    let instance_role =
        !yes("AWS_EC2_METADATA_DISABLED") && endpoint.is_none_or(|url| url.contains(".amazonaws.com"));
    let role =
        [Key::WebIdentityTokenFile, Key::ContainerCredentialsRelativeUri, Key::ContainerCredentialsFullUri];
    match (has(Key::AccessKeyId), has(Key::SecretAccessKey)) {
        (true, true) => Ok(builder),
        (true, false) => Err("AWS_ACCESS_KEY_ID is set, but AWS_SECRET_ACCESS_KEY is not".into()),
        (false, true) => Err("AWS_SECRET_ACCESS_KEY is set, but AWS_ACCESS_KEY_ID is not".into()),
        _ if role.into_iter().any(has) || yes("AWS_SKIP_SIGNATURE") => Ok(builder),
        _ if set("AWS_PROFILE") => {
            Err("the profile in AWS_PROFILE holds no access key; for a profile that signs in \
            another way, run: eval \"$(aws configure export-credentials --format env)\""
                .into())
        }
        _ if instance_role => Ok(builder),
        _ => Err(NO_CREDENTIALS.into()),
    }
}

pub fn endpoint(builder: &AmazonS3Builder) -> Option<String> {
    builder.get_config_value(&Key::S3Endpoint).or_else(|| builder.get_config_value(&Key::Endpoint))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn configure(pairs: &[(&str, &str)]) -> Result<AmazonS3Builder, String> {
        builder(&pairs.iter().map(|&(name, value)| (name.into(), value.into())).collect())
    }

    #[test]
    fn missing_credentials_are_named() {
        let endpoint = ("AWS_ENDPOINT_URL", "http://127.0.0.1:9");
        assert_eq!(configure(&[endpoint]).unwrap_err(), NO_CREDENTIALS);
        assert_eq!(configure(&[("AWS_EC2_METADATA_DISABLED", "True")]).unwrap_err(), NO_CREDENTIALS);
        assert!(
            configure(&[("AWS_ACCESS_KEY_ID", "a")]).unwrap_err().contains("AWS_SECRET_ACCESS_KEY is not")
        );
        assert!(configure(&[("AWS_PROFILE", "sso")]).unwrap_err().contains("export-credentials"));
        assert!(configure(&[endpoint, ("AWS_SKIP_SIGNATURE", "true")]).is_ok());
    }

    #[test]
    fn an_endpoint_needs_its_scheme_and_a_key_must_fit_a_header() {
        assert!(configure(&[("AWS_ENDPOINT_URL", "127.0.0.1:9")]).unwrap_err().contains("http://"));
        let keys = [("AWS_ACCESS_KEY_ID", "a\nb"), ("AWS_SECRET_ACCESS_KEY", "c")];
        assert!(configure(&keys).unwrap_err().contains("printable"));
    }

    #[test]
    fn a_profile_gives_what_the_variables_do_not() {
        let home = tempfile::tempdir().unwrap();
        std::fs::create_dir(home.path().join(".aws")).unwrap();
        let keys = "[default]\r\naws_access_key_id=no\r\n[lab]\r\naws_access_key_id = a\r\naws_secret_access_key = b=\r\n";
        std::fs::write(home.path().join(".aws/credentials"), keys).unwrap();
        std::fs::write(home.path().join(".aws/config"), "[profile lab]\nregion = eu-west-3\n").unwrap();
        let profile = [("HOME", home.path().to_str().unwrap()), ("AWS_PROFILE", "lab")];
        let values = |pairs: &[_]| {
            let builder = configure(pairs).unwrap();
            [Key::AccessKeyId, Key::SecretAccessKey, Key::Region]
                .map(|key| builder.get_config_value(&key).unwrap())
        };
        assert_eq!(values(&profile), ["a", "b=", "eu-west-3"]);
        let own = [("AWS_ACCESS_KEY_ID", "x"), ("AWS_SECRET_ACCESS_KEY", "y"), ("AWS_REGION", "z")];
        assert_eq!(values(&[profile.as_slice(), &own].concat()), ["x", "y", "z"]);
    }
}
