//! The client of one bucket, made once and shared.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, PoisonError};

use object_store::aws::AmazonS3;

use super::{config, variables};

pub struct Bucket {
    pub store: AmazonS3,
    pub runtime: tokio::runtime::Runtime,
    /// The endpoint as messages name it.
    pub endpoint: String,
}

impl Bucket {
    /// The client of the bucket `name`. It is cached, as making one reads files and may fetch credentials.
    pub fn named(name: &str) -> Result<Arc<Self>, String> {
        static CACHE: Mutex<BTreeMap<String, Arc<Bucket>>> = Mutex::new(BTreeMap::new());
        let mut cache = CACHE.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(bucket) = cache.get(name) {
            return Ok(bucket.clone());
        }
        let builder = config::builder(&variables::from_environment())?.with_bucket_name(name);
        let endpoint = config::endpoint(&builder).and_then(|url| net::Endpoint::parse(&url).ok());
        // This installs the process-wide TLS provider, which the client looks for.
        net::Tls::new(None, false).map_err(|error| error.to_string())?;
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
        let bucket = Arc::new(Self {
            store: builder.build().map_err(|error| error.to_string())?,
            runtime: runtime.map_err(|error| error.to_string())?,
            endpoint: endpoint.map_or_else(|| "AWS".into(), |endpoint| endpoint.to_string()),
        });
        cache.insert(name.to_owned(), bucket.clone());
        Ok(bucket)
    }
}
