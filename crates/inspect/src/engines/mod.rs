//! What is known of each engine: how to recognise it, where it states its limits, and what it accepts.

mod hosted;
mod page;
mod profile;
mod signature;
mod table;

use record::Engine;

pub use self::hosted::{complete_url, deployment_of, provider_of};
pub(crate) use self::page::{JsonField, Page};
pub use self::profile::{Profile, Support, Tokenize};
pub(crate) use self::signature::Signature;
pub(crate) use self::table::PROFILES;

/// What is known of `engine`.
pub fn profile(engine: Engine) -> &'static Profile {
    PROFILES.iter().find(|profile| profile.engine == engine).unwrap_or(&table::UNKNOWN)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_engine_has_its_own_row() {
        for &engine in Engine::ALL {
            assert_eq!(profile(engine).engine, engine);
        }
    }
}
