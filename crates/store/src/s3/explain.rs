//! Turns an error of the S3 client into a message with advice.

use super::config;

/// How much of an error code, or of an underlying error, a message quotes.
const MAX_CODE_CHARS: usize = 60;
const MAX_CAUSE_CHARS: usize = 200;

/// What a call to S3 does, which decides the right that it needs.
#[derive(Clone, Copy)]
pub enum Action {
    List,
    Read,
    Write,
}

impl Action {
    /// Its verb, and the name of its right in a policy.
    fn verb_and_right(self) -> (&'static str, &'static str) {
        match self {
            Self::List => ("list", "s3:ListBucket"),
            Self::Read => ("read", "s3:GetObject"),
            Self::Write => ("write", "s3:PutObject"),
        }
    }
}

/// The cause and what to try. The store's reply is left out, as it may repeat the access key.
pub fn explain(error: &object_store::Error, endpoint: &str, action: Action) -> String {
    let text = error.to_string();
    let between = |open: &str, close: &str| {
        Some(record::excerpt(text.split_once(open)?.1.split_once(close)?.0, MAX_CODE_CHARS))
    };
    let code = between("<Code>", "</Code>").or_else(|| between("status code: ", ":"));
    let denied = matches!(
        error,
        object_store::Error::PermissionDenied { .. } | object_store::Error::Unauthenticated { .. }
    );
    if text.contains("/latest/api/token") || text.contains("/latest/meta-data") {
        // With no other credentials, the client asked the instance metadata service, and that failed.
        config::NO_CREDENTIALS.into()
    } else if text.contains("NoSuchBucket") {
        format!("S3 at {endpoint} has no such bucket; check its name, or create it")
    } else if text.contains("edirect") || text.contains("AuthorizationHeaderMalformed") {
        // "edirect" matches both `PermanentRedirect` and "redirect".
        "the bucket is in another region; set AWS_REGION".into()
    } else if denied || text.contains("403 Forbidden") {
        let code = code.unwrap_or_else(|| "access denied".into());
        let (verb, right) = action.verb_and_right();
        format!(
            "S3 at {endpoint} refused ({code}); check AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, and that \
            they have the right to {verb} ({right})"
        )
    } else if let Some(code) = code {
        format!("S3 at {endpoint} answered {code}; check the bucket's name and AWS_ENDPOINT_URL")
    } else {
        let causes = std::iter::successors(Some(error as &dyn std::error::Error), |error| error.source());
        let cause =
            record::excerpt(&causes.last().map(ToString::to_string).unwrap_or_default(), MAX_CAUSE_CHARS);
        format!("S3 at {endpoint} cannot be used ({cause}); check AWS_ENDPOINT_URL and the network")
    }
}
