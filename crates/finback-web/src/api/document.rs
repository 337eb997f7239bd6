//! Generates the OpenAPI document from the endpoints' types.

use super::bodies::{Reply, RequestBody};
use super::{Endpoint, PREFIX, Parameters, endpoints};
use crate::route::Access;
use axum::http::StatusCode;
use finback_api::Failure;
use schemars::SchemaGenerator;
use schemars::generate::SchemaSettings;
use serde_json::{Value, json};

/// The schemas of an endpoint's parameters, body and reply.
pub(super) struct Schemas {
    path: Value,
    query: Value,
    body: Option<Value>,
    reply: (StatusCode, Value),
}

impl Schemas {
    pub fn of<P: Parameters, Q: Parameters, B: RequestBody, R: Reply>(
        generator: &mut SchemaGenerator,
    ) -> Self {
        Self {
            path: generator.subschema_for::<P>().into(),
            query: Q::json_schema(generator).into(),
            body: B::describe(generator),
            reply: R::describe(generator),
        }
    }
}

pub fn openapi() -> Value {
    let settings =
        SchemaSettings::draft2020_12().with(|it| it.definitions_path = "/components/schemas".into());
    let mut generator = settings.into_generator();
    let mut paths = json!({});
    for endpoint in endpoints() {
        let method = endpoint.route.method.as_str().to_lowercase();
        paths[endpoint.route.path][method] = operation(&endpoint, &mut generator);
    }
    let failure = json!({
        "description": "The request was not carried out.",
        "content": {"application/json": {"schema": generator.subschema_for::<Failure>()}},
    });
    let mut document = json!({
        "openapi": "3.1.0",
        "info": {"title": "Finback", "version": env!("CARGO_PKG_VERSION"), "license": {"name": "Apache-2.0", "identifier": "Apache-2.0"}},
        "servers": [
            {"url": "/", "description": "The project `default`, or the one that the token is for"},
            {"url": "/projects/{project}", "description": "Any project", "variables": {"project": {"default": "default"}}},
        ],
        "security": [{"token": []}],
        "paths": paths,
        "components": {
            "schemas": generator.take_definitions(true),
            "responses": {"Failure": failure},
            "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}},
        },
    });
    state_maxima(&mut document);
    document
}

/// Gives unsigned numbers an explicit maximum, since few tools know these formats.
fn state_maxima(part: &mut Value) {
    match part.get("format").and_then(Value::as_str) {
        Some("uint32") => part["maximum"] = u32::MAX.into(),
        Some("uint64") => part["maximum"] = u64::MAX.into(),
        _ => {}
    }
    match part {
        Value::Object(entries) => {
            for entry in entries.values_mut() {
                state_maxima(entry);
            }
        }
        Value::Array(items) => {
            for item in items {
                state_maxima(item);
            }
        }
        _ => {}
    }
}

fn operation(Endpoint { route, summary, schemas }: &Endpoint, generator: &mut SchemaGenerator) -> Value {
    let Schemas { path, query, body, reply: (status, content) } = schemas(generator);
    let names = route.path.split('/').filter_map(|part| part.strip_prefix('{')?.strip_suffix('}'));
    let in_path = names.enumerate().map(|(place, name)| {
        json!({"name": name, "in": "path", "required": true, "schema": path["prefixItems"].get(place).unwrap_or(&path)})
    });
    let in_query = query["properties"].as_object().into_iter().flatten().map(|(name, schema)| {
        let required = query["required"].as_array().is_some_and(|names| names.contains(&json!(name)));
        json!({"name": name, "in": "query", "required": required, "schema": without_null(schema.clone())})
    });

    let words: Vec<_> = route.path[PREFIX.len()..]
        .split(|c: char| !c.is_alphanumeric())
        .filter(|it| !it.is_empty())
        .collect();
    let failure = json!({"$ref": "#/components/responses/Failure"});
    let mut operation = json!({
            "operationId": format!("{}_{}", route.method.as_str().to_lowercase(), words.join("_")),
            "tags": [words.first()],
            "summary": summary,
            "x-role": match route.access {
                Access::Public | Access::Hook => "none",
                Access::Role(role) => role.as_str(),
    Access::Anyone => "any",
    Access::Members => "admin",
    Access::Fleet => "fleet",
    Access::Cluster => "cluster",
                Access::Person => "person",
            },
            "parameters": in_path.chain(in_query).collect::<Vec<_>>(),
            "responses": {status.as_str(): {"description": "Done.", "content": content}, "4XX": failure, "503": failure},
        });
    if let Some(body) = body {
        operation["requestBody"] = body;
    }
    if route.access == Access::Public {
        operation["security"] = json!([]);
    }
    operation
}

/// Removes `null` from a schema, since a query can only leave a value out.
fn without_null(mut schema: Value) -> Value {
    if let Some(kind) = schema["type"].get(0).cloned() {
        schema["type"] = kind;
    }
    if let Some(choices) = schema.get_mut("anyOf").and_then(Value::as_array_mut) {
        choices.retain(|choice| choice["type"] != "null");
    }
    schema
}
