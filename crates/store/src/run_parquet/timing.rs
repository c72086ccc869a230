//! The columns of a server's own timing of a request, in `timings.parquet` and in `requests.parquet`.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use record::{Entry, Phase, ServerTiming};

use crate::columns::{Row, RowWriter};
use crate::error::Result;

/// Each phase with the name of its column.
static PHASE_COLUMNS: LazyLock<Vec<(Phase, String)>> =
    LazyLock::new(|| Phase::ALL.iter().map(|&phase| (phase, format!("server_{phase}_ms"))).collect());

pub fn declare_columns(row: &mut RowWriter) {
    put(row, 0, 0, &ServerTiming::default());
}

pub fn put(row: &mut RowWriter, seq: u64, stage: u32, timing: &ServerTiming) {
    row.put("seq", seq);
    row.put("stage", stage);
    put_timing(row, timing);
}

pub fn get(row: &Row) -> Result<Entry> {
    Ok(Entry::Timing { stage: row.get("stage")?, timing: get_timing(row)? })
}

/// The columns that both files have.
pub fn put_timing(row: &mut RowWriter, timing: &ServerTiming) {
    row.put("server_id", timing.id.as_deref());
    for (phase, name) in PHASE_COLUMNS.iter() {
        row.put(name, timing.phases_ms.get(phase).copied());
    }
    row.put("kv_transfer_bytes", timing.kv_transfer_bytes);
    row.put("context_server", timing.context_server.as_deref());
    row.put("generation_server", timing.generation_server.as_deref());
    let broken = (!timing.broken.is_empty()).then(|| serde_json::json!(timing.broken).to_string());
    row.put("broken_rules", broken.as_deref());
}

pub fn get_timing(row: &Row) -> Result<ServerTiming> {
    let id = row.get("server_id")?;
    let mut phases_ms = BTreeMap::new();
    for (phase, name) in PHASE_COLUMNS.iter() {
        phases_ms.extend(row.get::<Option<f64>>(name)?.map(|ms| (*phase, ms)));
    }
    Ok(ServerTiming {
        id,
        phases_ms,
        kv_transfer_bytes: row.get("kv_transfer_bytes")?,
        context_server: row.get("context_server")?,
        generation_server: row.get("generation_server")?,
        broken: serde_json::from_str(row.get::<Option<&str>>("broken_rules")?.unwrap_or("[]"))
            .map_err(|_| row.invalid("broken_rules"))?,
    })
}
