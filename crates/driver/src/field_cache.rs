//! Encodes body fields once for all the steps and sessions that share them.

use std::collections::HashMap;
use std::sync::{Arc, Weak};

use protocol::{EncodedFields, Encoder};
use session::RequestFields;

/// Entries whose fields are gone are removed once there are this many, or twice as many as the last time.
const MIN_ENTRIES_TO_PRUNE: usize = 16;

/// It belongs to one stage, because the encoding depends on the stage's options.
#[derive(Default)]
pub(crate) struct FieldCache {
    /// For a step without fields of its own.
    plain: Option<Arc<EncodedFields>>,
    /// Those of the classes that have an encoder of their own.
    classes: HashMap<Arc<str>, Self>,
    /// By the address of the fields. The weak pointer keeps that address from being used for others.
    entries: HashMap<usize, (Weak<RequestFields>, Arc<EncodedFields>)>,
    prune_at: usize,
}

impl FieldCache {
    /// The cache for a class that has its own encoder.
    pub fn of_class(&mut self, class: &Arc<str>) -> &mut Self {
        self.classes.entry(Arc::clone(class)).or_default()
    }

    pub fn get(&mut self, encoder: &Encoder, fields: Option<&Arc<RequestFields>>) -> Arc<EncodedFields> {
        let encode = || Arc::new(encoder.encode_fields(fields.map(Arc::as_ref)));
        let Some(fields) = fields else { return Arc::clone(self.plain.get_or_insert_with(encode)) };
        if self.entries.len() >= self.prune_at {
            self.entries.retain(|_, (fields, _)| fields.strong_count() > 0);
            self.prune_at = MIN_ENTRIES_TO_PRUNE.max(2 * self.entries.len());
        }
        let entry = self.entries.entry(Arc::as_ptr(fields).addr());
        Arc::clone(&entry.or_insert_with(|| (Arc::downgrade(fields), encode())).1)
    }
}

#[cfg(test)]
mod tests {
    use record::Api;

    use super::*;

    #[test]
    fn shared_fields_are_encoded_once_and_others_are_forgotten() {
        let fields = || {
            Arc::new(RequestFields {
                api: Api::Chat,
                fields: Default::default(),
                is_whole_request: true,
                tool_tokens: None,
            })
        };
        let (mut cache, encoder, shared) = (FieldCache::default(), Encoder::new(Api::Chat), fields());
        let first = cache.get(&encoder, Some(&shared));
        for _ in 0..1000 {
            assert!(!Arc::ptr_eq(&first, &cache.get(&encoder, Some(&fields()))));
        }
        assert!(Arc::ptr_eq(&first, &cache.get(&encoder, Some(&shared))));
        assert!(cache.entries.len() <= MIN_ENTRIES_TO_PRUNE);
    }
}
