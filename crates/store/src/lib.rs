//! Run folders, Parquet, S3 and other tools' result files.
