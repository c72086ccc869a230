//! An S3 client's settings, from the variables and files that AWS's own tools read.

use std::time::Duration;

use object_store::aws::{AmazonS3Builder, AmazonS3ConfigKey as Key};
use object_store::{BackoffConfig, ClientConfigKey, RetryConfig};

use super::profile;
use super::variables::Variables;

pub const NO_CREDENTIALS: &str = "no S3 credentials were found; set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, \
    or AWS_PROFILE, or AWS_SKIP_SIGNATURE=true for a public bucket";

/// Retries are few and quick, so that a wrong endpoint is reported soon.
const MAX_RETRIES: usize = 3;
const MAX_BACKOFF: Duration = Duration::from_secs(1);
/// No retry starts later than this after the first attempt.
const RETRY_TIMEOUT: Duration = Duration::from_secs(300);
/// The limits on one attempt, as text because the client parses them.
const CONNECT_TIMEOUT: &str = "3s";
const REQUEST_TIMEOUT: &str = "120s";

/// The client's settings. Variables take precedence over the profile. It sends no request.
pub fn builder(variables: &Variables) -> Result<AmazonS3Builder, String> {
    let backoff = BackoffConfig { max_backoff: MAX_BACKOFF, ..BackoffConfig::default() };
    let mut builder = AmazonS3Builder::new()
        .with_retry(RetryConfig { backoff, max_retries: MAX_RETRIES, retry_timeout: RETRY_TIMEOUT })
        .with_config(Key::Client(ClientConfigKey::ConnectTimeout), CONNECT_TIMEOUT)
        .with_config(Key::Client(ClientConfigKey::Timeout), REQUEST_TIMEOUT)
        .with_disable_bulk_delete(true);
    let is_set = |name: &str| variables.contains_key(name);
    let credentials_in_variables = is_set("AWS_ACCESS_KEY_ID")
        || is_set("AWS_SECRET_ACCESS_KEY")
        || is_set("AWS_WEB_IDENTITY_TOKEN_FILE");
    for (name, value) in profile::load(variables)? {
        let key = match name.as_str() {
            "aws_access_key_id" if !credentials_in_variables => Key::AccessKeyId,
            "aws_secret_access_key" if !credentials_in_variables => Key::SecretAccessKey,
            "aws_session_token" if !credentials_in_variables => Key::Token,
            "region" if !is_set("AWS_DEFAULT_REGION") => Key::Region,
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
    if let Some(endpoint) = endpoint(&builder) {
        if !endpoint.starts_with("http://") && !endpoint.starts_with("https://")
            || net::Endpoint::parse(&endpoint).is_err()
        {
            return Err("AWS_ENDPOINT_URL must be a URL that starts with http:// or https://".into());
        }
        builder = builder.with_allow_http(endpoint.starts_with("http://"));
    }
    let has_own_proxy = builder.get_config_value(&Key::Client(ClientConfigKey::ProxyUrl)).is_some();
    if net::Proxies::are_disabled() && !has_own_proxy {
        // The client's own reading of `NO_PROXY=*` leaves out IP addresses. It ignores the environment only if it is
        // given a proxy, so it gets one that applies to no host.
        builder = builder.with_proxy_url("http://unused.invalid").with_proxy_excludes("*,0.0.0.0/0,::/0");
    }
    check_credentials(&builder, variables)?;
    Ok(builder)
}

/// Fails if the credentials are unusable, or if there are none and no way to get any.
fn check_credentials(builder: &AmazonS3Builder, variables: &Variables) -> Result<(), String> {
    let has = |key| builder.get_config_value(&key).is_some();
    let keys = [Key::AccessKeyId, Key::SecretAccessKey, Key::Token, Key::Region];
    // These go into a header, and the client panics on what a header cannot hold.
    if keys
        .iter()
        .filter_map(|key| builder.get_config_value(key))
        .any(|text| !text.bytes().all(|byte| (b' '..=b'~').contains(&byte)))
    {
        return Err("an S3 key, token or region holds a character that is not printable ASCII".into());
    }
    let is_true = |name| variables.get(name).is_some_and(|value: &String| value.eq_ignore_ascii_case("true"));
    // An EC2 instance's role works only with AWS. For another store, asking the metadata service would only delay
    // the error.
    let may_use_instance_role = !is_true("AWS_EC2_METADATA_DISABLED")
        && endpoint(builder).is_none_or(|url| url.contains(".amazonaws.com"));
    let role_keys =
        [Key::WebIdentityTokenFile, Key::ContainerCredentialsRelativeUri, Key::ContainerCredentialsFullUri];
    match (has(Key::AccessKeyId), has(Key::SecretAccessKey)) {
        (true, true) => Ok(()),
        (true, false) => Err("AWS_ACCESS_KEY_ID is set, but AWS_SECRET_ACCESS_KEY is not".into()),
        (false, true) => Err("AWS_SECRET_ACCESS_KEY is set, but AWS_ACCESS_KEY_ID is not".into()),
        _ if role_keys.into_iter().any(has) || is_true("AWS_SKIP_SIGNATURE") => Ok(()),
        _ if variables.contains_key("AWS_PROFILE") => {
            Err("the profile in AWS_PROFILE holds no access key; for a profile that signs in \
            another way, run: eval \"$(aws configure export-credentials --format env)\""
                .into())
        }
        _ if may_use_instance_role => Ok(()),
        _ => Err(NO_CREDENTIALS.into()),
    }
}

/// The URL of the store, if one is configured.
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
