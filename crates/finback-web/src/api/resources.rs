//! The endpoints for what runs share: pools, secrets and files.

use super::bodies::{Download, Upload, WithEffect};
use super::{Call, Endpoint, Post, change, read};
use crate::error::ApiError;
use crate::route::{ADMIN, OPERATOR, VIEWER};
use finback_api::*;
use finback_core::{Blob, BlobId, TokenAction};

pub fn endpoints() -> Vec<Endpoint> {
    vec![
        read("GET /api/v1/pools", VIEWER, "List pools", pools),
        change("PUT /api/v1/pools/{name}", OPERATOR, "set pool", "Make or resize a pool", set_pool),
        change("DELETE /api/v1/pools/{name}", OPERATOR, "delete pool", "Delete a pool", delete_pool),
        read("GET /api/v1/secrets", VIEWER, "List the secrets' names", secrets),
        change("PUT /api/v1/secrets/{name}", ADMIN, "set secret", "Set a secret", set_secret),
        change("DELETE /api/v1/secrets/{name}", ADMIN, "delete secret", "Delete a secret", delete_secret),
        read(
            "GET /api/v1/blobs/{hash}",
            VIEWER,
            "Download a tar archive of files or artifacts, or one file of it",
            blob,
        ),
        read("GET /api/v1/blobs/{hash}/files", VIEWER, "List an archive's first 1,000 files", blob_files),
        change(
            "PUT /api/v1/blobs/{hash}",
            OPERATOR,
            "upload files",
            "Upload a tar archive under its SHA-256",
            put_blob,
        )
        .allowing(&[TokenAction::Apply, TokenAction::Submit]),
        read(
            "POST /api/v1/blobs/{hash}/refresh",
            OPERATOR,
            "Keep an archive as if just uploaded, and say whether it is here",
            refresh_blob,
        )
        .allowing(&[TokenAction::Apply, TokenAction::Submit]),
    ]
}

async fn pools(call: Call) -> Result<Vec<PoolStatus>, ApiError> {
    Ok(call.master.pools.list().await?)
}

async fn set_pool(call: Post<String, PoolSize>) -> Result<WithEffect<PoolStatus>, ApiError> {
    Ok(WithEffect(call.master.pools.set(call.path, call.body).await?))
}

async fn delete_pool(call: Call<String>) -> Result<(), ApiError> {
    Ok(call.master.pools.delete(call.path).await?)
}

async fn secrets(call: Call) -> Result<Vec<SecretStatus>, ApiError> {
    Ok(call.master.secrets.list().await?)
}

async fn set_secret(call: Post<String, SecretValue>) -> Result<SecretStatus, ApiError> {
    Ok(call.master.secrets.set(call.path, call.body).await?)
}

async fn delete_secret(call: Call<String>) -> Result<(), ApiError> {
    Ok(call.master.secrets.delete(call.path).await?)
}

async fn blob(call: Call<BlobId, BlobQuery>) -> Result<Download, ApiError> {
    let name = match &call.query.file {
        Some(path) => path.rsplit('/').next().unwrap_or_default().to_owned(),
        None => format!("{:.12}.tar", call.path.to_string()),
    };
    let (length, bytes) = call.master.blobs.read(call.path, call.query.file).await?;
    Ok(Download::new(name, Some(length), bytes))
}

async fn blob_files(call: Call<BlobId>) -> Result<Vec<ArchivedFile>, ApiError> {
    Ok(call.master.blobs.files(call.path, 1000).await?)
}

async fn put_blob(call: Post<BlobId, Upload>) -> Result<Blob, ApiError> {
    Ok(call.master.blobs.put(call.path, call.body.0.into_data_stream()).await?)
}

async fn refresh_blob(call: Call<BlobId>) -> Result<bool, ApiError> {
    Ok(call.master.blobs.refresh(call.path).await?)
}
