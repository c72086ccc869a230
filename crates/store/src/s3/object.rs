//! Lists, downloads and uploads objects in S3.

use std::fs::File;
use std::io::{Read, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use object_store::path::Path as Key;
use object_store::{ObjectStore, ObjectStoreExt};

use super::bucket::Bucket;
use super::explain::{Action, explain};
use crate::error::{Context, Error, Result};

/// Larger files are transferred in parts of this size, so that memory use does not grow with the file.
const PART_BYTES: u64 = 8 << 20;
/// Parts grow beyond `PART_BYTES` to stay near this count, safely below S3's limit of 10,000.
const TARGET_MAX_PARTS: u64 = 9_000;
/// How long a call that moves no data may take, with its retries.
const CONTROL_TIMEOUT: Duration = Duration::from_secs(10);
/// How long the transfer of one part may take, with its retries.
const TRANSFER_TIMEOUT: Duration = Duration::from_secs(300);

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

impl Object {
    /// The object that `location` names, or `None` for a local path. It sends no request.
    pub fn parse(location: &Path) -> Result<Option<Self>> {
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
        let key = Key::parse(key).context(location, "is not a usable S3 path")?;
        let bucket = Bucket::named(name).map_err(|reason| Error::new(location, reason))?;
        Ok(Some(Self { bucket, key, location: location.to_owned() }))
    }

    /// The names of the objects and of the prefixes directly under this prefix.
    pub fn list(&self) -> Result<(Vec<String>, Vec<String>)> {
        let found =
            self.call(Action::List, CONTROL_TIMEOUT, self.bucket.store.list_with_delimiter(Some(&self.key)))?;
        let name = |key: &Key| key.filename().filter(|_| *key != self.key).map(str::to_owned);
        let objects = found.objects.iter().filter_map(|object| name(&object.location)).collect();
        Ok((objects, found.common_prefixes.iter().filter_map(name).collect()))
    }

    /// `None` if there is no such object.
    pub fn size(&self) -> Result<Option<u64>> {
        if self.key.as_ref().is_empty() {
            return Ok(None);
        }
        self.call(Action::Read, CONTROL_TIMEOUT, async {
            match self.bucket.store.head(&self.key).await {
                Err(object_store::Error::NotFound { .. }) => Ok(None),
                other => other.map(|object| Some(object.size)),
            }
        })
    }

    pub fn download(&self, to: &Path) -> Result<()> {
        let size = self.size()?.ok_or_else(|| Error::new(&self.location, "does not exist"))?;
        let mut file = File::create(to).context(to, "cannot be written")?;
        for start in (0..size).step_by(PART_BYTES as usize) {
            let range = start..size.min(start.saturating_add(PART_BYTES));
            let part =
                self.call(Action::Read, TRANSFER_TIMEOUT, self.bucket.store.get_range(&self.key, range))?;
            file.write_all(&part).context(to, "cannot be written")?;
        }
        Ok(())
    }

    pub fn upload(&self, from: &Path) -> Result<()> {
        // Fail fast if the endpoint does not answer, before the long timeout applies. A refusal is an answer too.
        self.call(Action::Read, CONTROL_TIMEOUT, async {
            self.bucket.store.head(&self.key).await.ok();
            Ok(())
        })?;
        let mut file = File::open(from).context(from, "cannot be read")?;
        let size = file.metadata().context(from, "cannot be read")?.len();
        let part_size = PART_BYTES.max(size / TARGET_MAX_PARTS);
        let mut next_part = || {
            let mut part = Vec::with_capacity(size.min(part_size) as usize);
            Read::by_ref(&mut file)
                .take(part_size)
                .read_to_end(&mut part)
                .context(from, "cannot be read")
                .map(|_| part)
        };
        if size <= part_size {
            return self
                .call(Action::Write, TRANSFER_TIMEOUT, self.bucket.store.put(&self.key, next_part()?.into()))
                .map(drop);
        }
        let mut upload =
            self.call(Action::Write, TRANSFER_TIMEOUT, self.bucket.store.put_multipart(&self.key))?;
        let sent = (0..size.div_ceil(part_size))
            .try_for_each(|_| {
                self.call(Action::Write, TRANSFER_TIMEOUT, upload.put_part(next_part()?.into()))
            })
            .and_then(|()| self.call(Action::Write, TRANSFER_TIMEOUT, upload.complete()).map(drop));
        if sent.is_err() {
            self.call(Action::Write, CONTROL_TIMEOUT, upload.abort()).ok();
        }
        sent
    }

    /// Checks that this object can be written, by writing it and then deleting it.
    pub fn check_writable(&self) -> Result<()> {
        self.call(
            Action::Write,
            TRANSFER_TIMEOUT,
            self.bucket.store.put(&self.key, "Tokometer's test of write access\n".into()),
        )?;
        // Credentials that may write but not delete are good enough for a run.
        self.call(Action::Write, CONTROL_TIMEOUT, self.bucket.store.delete(&self.key)).ok();
        Ok(())
    }

    /// Blocks until `work` is done or times out.
    fn call<T>(
        &self,
        action: Action,
        timeout: Duration,
        work: impl Future<Output = object_store::Result<T>>,
    ) -> Result<T> {
        let endpoint = &self.bucket.endpoint;
        let reason = match self.bucket.runtime.block_on(async { tokio::time::timeout(timeout, work).await }) {
            Ok(Ok(value)) => return Ok(value),
            Ok(Err(error)) => explain(&error, endpoint, action),
            Err(_) => format!(
                "S3 at {endpoint} gave no answer in {} s; check AWS_ENDPOINT_URL, the credentials and the network",
                timeout.as_secs()
            ),
        };
        Err(Error::unavailable(&self.location, reason))
    }
}
