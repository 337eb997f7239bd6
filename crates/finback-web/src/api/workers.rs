//! The endpoints for workers, their join token, and masters.

use super::bodies::WithEffect;
use super::{Call, Endpoint, change, read};
use crate::error::ApiError;
use crate::route::{Access, VIEWER};
use finback_api::*;
use finback_core::WorkerAction;
use finback_core::WorkerAction::{Drain, Forget, Revoke, Undrain};

pub fn endpoints() -> Vec<Endpoint> {
    vec![
        read("GET /api/v1/workers", VIEWER, "List workers", workers),
        change(
            "POST /api/v1/workers/{worker}/drain",
            Access::Fleet,
            "drain",
            "Give a worker no more tasks",
            |call| command(call, Drain),
        ),
        change(
            "POST /api/v1/workers/{worker}/undrain",
            Access::Fleet,
            "undrain",
            "Let it take tasks again",
            |call| command(call, Undrain),
        ),
        change(
            "POST /api/v1/workers/{worker}/forget",
            Access::Cluster,
            "forget worker",
            "Declare that it is gone for good",
            |call| command(call, Forget),
        ),
        change(
            "POST /api/v1/workers/{worker}/revoke",
            Access::Cluster,
            "revoke worker",
            "Shut it out for good",
            |call| command(call, Revoke),
        ),
        change(
            "POST /api/v1/join-token/reveal",
            Access::Cluster,
            "reveal join token",
            "Show the join token",
            join_token,
        ),
        change(
            "POST /api/v1/join-token/rotate",
            Access::Cluster,
            "rotate join token",
            "Replace the join token",
            rotate_join_token,
        ),
        read("GET /api/v1/masters", Access::Anyone, "List masters, the leader first", masters),
    ]
}

async fn workers(call: Call) -> Result<Vec<WorkerStatus>, ApiError> {
    Ok(call.master.workers.list().await?)
}

async fn command(call: Call<String>, action: WorkerAction) -> Result<WithEffect<WorkerStatus>, ApiError> {
    Ok(WithEffect(call.master.workers.command(call.path, action).await?))
}

async fn join_token(call: Call<(), JoinTokenQuery>) -> Result<String, ApiError> {
    Ok(call.master.workers.join_token(call.query.project.into_iter().collect())?.reveal())
}

async fn rotate_join_token(call: Call) -> Result<String, ApiError> {
    Ok(call.master.workers.rotate_join_token().await?.reveal())
}

async fn masters(call: Call) -> Result<Vec<MasterStatus>, ApiError> {
    Ok(call.master.workers.masters())
}
