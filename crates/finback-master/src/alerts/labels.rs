//! Naming destinations without showing their URLs' paths, which are often credentials.

use finback_core::TaskKey;
use finback_workflow::alerts::Destination;
use std::collections::HashMap;

/// A label for each destination. Different ones that would look alike get a tag, which is the same in every list.
pub fn labels(destinations: &[&Destination]) -> Vec<String> {
    let mut alike: HashMap<String, Vec<&Destination>> = HashMap::new();
    for &destination in destinations {
        let others = alike.entry(destination.to_string()).or_default();
        if !others.contains(&destination) {
            others.push(destination);
        }
    }
    let label = |destination: &&Destination| match (destination.to_string(), destination) {
        (plain, Destination::Hook { url, .. }) if alike[&plain].len() > 1 => {
            // A password before the host may be weak enough to be guessed from a hash.
            let without_login = url.source().rsplit('@').next().unwrap_or_default();
            format!("{plain} #{:.4}", TaskKey::of(without_login))
        }
        (plain, _) => plain,
    };
    destinations.iter().map(label).collect()
}
