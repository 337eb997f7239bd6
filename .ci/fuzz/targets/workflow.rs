#![no_main]

use finback_workflow::{Graph, parse};

libfuzzer_sys::fuzz_target!(|source: &str| match parse(source, "fuzzed", &[]) {
    Ok(workflow) => {
        assert_eq!(Graph::new(&workflow.tasks).order().len(), workflow.tasks.len());
        let given = workflow.params.keys().map(|name| (name.clone(), "1".to_owned())).collect();
        let _ = workflow.bind(&given);
    }
    Err(problems) => {
        assert!(!problems.is_empty());
        assert!(problems.iter().all(|problem| problem.at.line >= 1 && problem.at.column >= 1));
    }
});
