//! Objects in S3 or a compatible store, through blocking calls.

mod config;
mod profile;

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{Read, Write};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use object_store::aws::AmazonS3;
use object_store::path::Path as Key;
use object_store::{ObjectStore, ObjectStoreExt};

use crate::error::{At, Error, Result};

/// Larger files travel in parts of this size, so that memory stays flat.
const PART: u64 = 8 << 20;
/// How long a call that moves no data may take, with its retries.
const BRIEF: Duration = Duration::from_secs(10);
const PATIENT: Duration = Duration::from_secs(300);

struct Bucket {
    store: AmazonS3,
    runtime: tokio::runtime::Runtime,
    endpoint: String,
}

/// An object, or a prefix of objects.
pub struct Object {
    bucket: Arc<Bucket>,
    key: Key,
    location: PathBuf,
}

/// The part of `location` after `s3://`.
pub fn strip_scheme(location: &Path) -> Option<&str> {
    let (scheme, rest) = location.to_str()?.split_once("://")?;
    scheme.eq_ignore_ascii_case("s3").then_some(rest)
}

impl Bucket {
    /// One client serves each bucket, as making one reads files and may fetch credentials.
    fn named(name: &str) -> Result<Arc<Self>, String> {
        static KNOWN: Mutex<BTreeMap<String, Arc<Bucket>>> = Mutex::new(BTreeMap::new());
        let mut known = KNOWN.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(bucket) = known.get(name) {
            return Ok(bucket.clone());
        }
        let builder = config::builder(&config::variables())?.with_bucket_name(name);
        let endpoint = config::endpoint(&builder).and_then(|url| net::Endpoint::parse(&url).ok());
        // This installs the process-wide TLS provider, which the client looks for.
        net::Tls::new(None, false).map_err(|error| error.to_string())?;
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
        let bucket = Arc::new(Self {
            store: builder.build().map_err(|error| error.to_string())?,
            runtime: runtime.map_err(|error| error.to_string())?,
            endpoint: endpoint.map_or_else(|| "AWS".into(), |endpoint| endpoint.to_string()),
        });
        known.insert(name.to_owned(), bucket.clone());
        Ok(bucket)
    }
}

impl Object {
    /// `None` for a local path. Touches no network.
    pub fn at(location: &Path) -> Result<Option<Self>> {
        let Some(rest) = strip_scheme(location) else {
            let scheme = location.to_str().and_then(|text| text.split_once("://")).map(|(scheme, _)| scheme);
            return match scheme.filter(|scheme| scheme.chars().all(|c| c.is_ascii_alphanumeric())) {
                Some(_) => Err(Error::new(location, "results are kept at a local path or under s3://")),
                None => Ok(None),
            };
        };
        let (name, key) = rest.split_once('/').unwrap_or((rest, ""));
        if name.is_empty() || !name.chars().all(|c| c.is_ascii_alphanumeric() || ".-_".contains(c)) {
            return Err(Error::new(location, "names no bucket; expected s3://BUCKET/PATH"));
        }
        let key = Key::parse(key).at(location, "is not a usable S3 path")?;
        let bucket = Bucket::named(name).map_err(|reason| Error::new(location, reason))?;
        Ok(Some(Self { bucket, key, location: location.to_owned() }))
    }

    /// The names of the objects and of the prefixes directly under this prefix.
    pub fn list(&self) -> Result<(Vec<String>, Vec<String>)> {
        let found = self.call(BRIEF, self.bucket.store.list_with_delimiter(Some(&self.key)))?;
        let name = |key: &Key| key.filename().filter(|_| *key != self.key).map(str::to_owned);
        let objects = found.objects.iter().filter_map(|object| name(&object.location)).collect();
        Ok((objects, found.common_prefixes.iter().filter_map(name).collect()))
    }

    /// `None` if there is no such object.
    pub fn size(&self) -> Result<Option<u64>> {
        if self.key.as_ref().is_empty() {
            return Ok(None);
        }
        self.call(BRIEF, async {
            match self.bucket.store.head(&self.key).await {
                Err(object_store::Error::NotFound { .. }) => Ok(None),
                other => other.map(|object| Some(object.size)),
            }
        })
    }

    pub fn download(&self, to: &Path) -> Result<()> {
        let size = self.size()?.ok_or_else(|| Error::new(&self.location, "does not exist"))?;
        let mut file = File::create(to).at(to, "cannot be written")?;
        for start in (0..size).step_by(PART as usize) {
            let range = start..size.min(start.saturating_add(PART));
            let part = self.call(PATIENT, self.bucket.store.get_range(&self.key, range))?;
            file.write_all(&part).at(to, "cannot be written")?;
        }
        Ok(())
    }

    pub fn upload(&self, from: &Path) -> Result<()> {
        // Any answer, also a refusal, shows that the endpoint is alive and worth waiting for.
        self.call(BRIEF, async {
            self.bucket.store.head(&self.key).await.ok();
            Ok(())
        })?;
        let mut file = File::open(from).at(from, "cannot be read")?;
        let size = file.metadata().at(from, "cannot be read")?.len();
        // S3 takes at most 10,000 parts.
        let part_size = PART.max(size / 9_000);
        let mut next_part = || {
            let mut part = Vec::with_capacity(size.min(part_size) as usize);
            Read::by_ref(&mut file)
                .take(part_size)
                .read_to_end(&mut part)
                .at(from, "cannot be read")
                .map(|_| part)
        };
        if size <= part_size {
            return self.call(PATIENT, self.bucket.store.put(&self.key, next_part()?.into())).map(drop);
        }
        let mut upload = self.call(PATIENT, self.bucket.store.put_multipart(&self.key))?;
        let sent = (0..size.div_ceil(part_size))
            .try_for_each(|_| self.call(PATIENT, upload.put_part(next_part()?.into())))
            .and_then(|()| self.call(PATIENT, upload.complete()).map(drop));
        if sent.is_err() {
            self.call(BRIEF, upload.abort()).ok();
        }
        sent
    }

    /// Shows that this object can be written, by writing it and taking it away again.
    pub fn try_writing(&self) -> Result<()> {
        self.call(PATIENT, self.bucket.store.put(&self.key, "Tokometer's test of write access\n".into()))?;
        // Keys that may write but not delete are good enough for a run.
        self.call(BRIEF, self.bucket.store.delete(&self.key)).ok();
        Ok(())
    }

    fn call<T>(&self, limit: Duration, work: impl Future<Output = object_store::Result<T>>) -> Result<T> {
        let endpoint = &self.bucket.endpoint;
        let reason = match self.bucket.runtime.block_on(async { tokio::time::timeout(limit, work).await }) {
            Ok(Ok(value)) => return Ok(value),
            Ok(Err(error)) => explain(&error, endpoint),
            Err(_) => format!(
                "S3 at {endpoint} gave no answer in {} s; check AWS_ENDPOINT_URL, the credentials and the network",
                limit.as_secs()
            ),
        };
        Err(Error::passing(&self.location, reason))
    }
}

/// The cause and what to try. The store's reply is left out, as it may repeat the access key.
fn explain(error: &object_store::Error, endpoint: &str) -> String {
    let text = error.to_string();
    let between =
        |open: &str, close: &str| Some(record::excerpt(text.split_once(open)?.1.split_once(close)?.0, 60));
    let code = between("<Code>", "</Code>").or_else(|| between("status code: ", ":"));
    let denied = matches!(
        error,
        object_store::Error::PermissionDenied { .. } | object_store::Error::Unauthenticated { .. }
    );
    if text.contains("/latest/api/token") || text.contains("/latest/meta-data") {
        config::NO_CREDENTIALS.into()
    } else if text.contains("NoSuchBucket") {
        format!("S3 at {endpoint} has no such bucket; check its name, or create it")
    } else if text.contains("edirect") || text.contains("AuthorizationHeaderMalformed") {
        "the bucket is in another region; set AWS_REGION".into()
    } else if denied || text.contains("403 Forbidden") {
        let code = code.unwrap_or_else(|| "access denied".into());
        format!(
            "S3 at {endpoint} refused ({code}); check AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY and their rights"
        )
    } else if let Some(code) = code {
        format!("S3 at {endpoint} answered {code}; check the bucket's name and AWS_ENDPOINT_URL")
    } else {
        let causes = std::iter::successors(Some(error as &dyn std::error::Error), |error| error.source());
        let cause = record::excerpt(&causes.last().map(ToString::to_string).unwrap_or_default(), 200);
        format!("S3 at {endpoint} cannot be used ({cause}); check AWS_ENDPOINT_URL and the network")
    }
}
