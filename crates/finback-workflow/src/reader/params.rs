//! Reads the parameters, with their defaults and types.

use super::Reader;
use super::shapes::Entry;
use crate::expression::Template;
use crate::problem::quoted;
use crate::yaml::{Node, Value};
use crate::{ParamRule, ParamType, keys};
use std::collections::BTreeMap;

impl Reader<'_> {
    pub(super) fn read_params(&mut self, node: &Node) -> BTreeMap<String, ParamRule> {
        let mut rules = BTreeMap::new();
        for param in self.entries(node, "`params`", "parameter") {
            self.check_variable_name(param.key, param.at);
            let mut default = Some(param.value);
            let mut rule = ParamRule::default();
            if matches!(param.value.value, Value::Map(_)) {
                let entries = self.fields(&param, &keys::names(keys::PARAM), &[]);
                default = entries.iter().find(|entry| entry.key == "default").map(|entry| entry.value);
                rule = self.param_rule(&entries);
            }
            let default = default.filter(|node| !node.is_null());
            let default = default.and_then(|node| self.param_default(param.key, node, &rule));
            self.params.insert(param.key.to_owned(), default);
            if rule != ParamRule::default() {
                rules.insert(param.key.to_owned(), rule);
            }
        }
        rules
    }

    fn param_rule(&mut self, entries: &[Entry]) -> ParamRule {
        let find = |key| entries.iter().find(|entry| entry.key == key);
        let takes = find("type").and_then(|entry| self.choice(entry, &ParamType::NAMED)).unwrap_or_default();
        let description = find("description").and_then(|entry| self.value(entry.value, "`description`"));
        let mut choices = Vec::new();
        for item in find("choices").map_or(&[][..], |entry| Self::items(entry.value)) {
            let check = |text: &str| takes.normalize(text).map_err(|fault| format!("a choice {fault}"));
            choices.extend(self.parsed(item, "a choice", check));
        }
        ParamRule { takes, choices, description: description.map(str::to_owned) }
    }

    fn param_default(&mut self, name: &str, node: &Node, rule: &ParamRule) -> Option<String> {
        if rule.takes == ParamType::Json && !matches!(node.value, Value::Text(..)) {
            return Some(self.json(node).to_string());
        }
        let text = self.value(node, &quoted(name))?;
        if Template::new(text).is_ok_and(|(_, named)| !named.is_empty()) {
            self.refuse(node.at, "a parameter's default takes no expressions", "compute the value in `env`");
            return None;
        }
        self.accept(node.at, rule.normalize(text).map_err(|fault| format!("the default of `{name}` {fault}")))
    }
}
