//! The keys of a `dolphin` task.

use finback_workflow::expression::Escape;
use finback_workflow::kind::{Field, Kind, Shape};

const TEXT: Shape = Shape::Text(Escape::None);

pub const KIND: Kind = Kind {
    name: "dolphin",
    doc: "Run a task on a DolphinScheduler worker, through `finback dolphin bridge`.",
    fields: &[
        Field::required("type", TEXT, "The plug-in, such as SPARK."),
        Field::required("params", Shape::Verbatim, "The plug-in's taskParams. They take no expressions."),
        Field::optional("values", Shape::Map, "What the worker pastes in for each ${NAME}."),
        Field::optional("outputs", Shape::List, "The names of its OUT parameters."),
        Field::optional("tenant", TEXT, "The user that it runs as; by default the bridge's --tenant."),
        Field::optional("environment", Shape::Code, "Shell text that runs before it."),
        Field::optional(
            "datasources",
            Shape::Map,
            "For each data source's id, its connection parameters as JSON.",
        ),
    ],
    polls: false,
    is_bridged: true,
};
