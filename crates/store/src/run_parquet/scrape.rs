//! The columns of `server.parquet`: a row for each sample, or one row for a scrape that gave none.

use record::{Moment, Nanos, Quantity, Sample, Scrape};

use crate::columns::{Row, RowWriter};
use crate::error::Result;

pub fn declare_columns(row: &mut RowWriter) {
    let scrape =
        Scrape { stage: 0, moment: Moment::Before, at: Nanos::ZERO, source: "".into(), samples: Ok(vec![]) };
    put(row, 0, &scrape, None);
}

pub fn put(row: &mut RowWriter, seq: u64, scrape: &Scrape, sample: Option<&Sample>) {
    row.put("seq", seq);
    row.put("stage", scrape.stage);
    row.put("moment", scrape.moment.as_str());
    row.put("at_ns", scrape.at);
    row.put("source", &*scrape.source);
    row.put("error", scrape.samples.as_ref().err().map(String::as_str));
    row.put("name", sample.map(|sample| &*sample.name));
    row.put("labels", sample.map(|sample| &*sample.labels));
    row.put("le", sample.and_then(|sample| sample.le));
    row.put("value", sample.map(|sample| sample.value));
    row.put("quantity", sample.and_then(|sample| sample.quantity).map(Quantity::as_str));
}

/// The scrape that a row belongs to, without its samples.
pub fn get(row: &Row) -> Result<Scrape> {
    Ok(Scrape {
        stage: row.get("stage")?,
        moment: row.parse("moment")?,
        at: row.get("at_ns")?,
        source: row.get("source")?,
        samples: row.get::<Option<String>>("error")?.map_or(Ok(Vec::new()), Err),
    })
}

/// `None` for the single row of a scrape without samples.
pub fn get_sample(row: &Row) -> Result<Option<Sample>> {
    let Some(name) = row.get("name")? else { return Ok(None) };
    Ok(Some(Sample {
        name,
        labels: row.get("labels")?,
        le: row.get("le")?,
        value: row.get("value")?,
        quantity: row.parse_optional("quantity")?,
    }))
}
