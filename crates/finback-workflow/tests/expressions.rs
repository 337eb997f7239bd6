//! Tests of the expression language, through templates.

#![allow(clippy::unwrap_used)]

use finback_workflow::expression::{Escape, Fault, Reference, Scope, Template, Value};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

/// Each parameter's value is its name, with `_` for `.`.
struct Names;

impl Scope for Names {
    fn get(&self, reference: &Reference) -> Result<Value, Fault> {
        match reference {
            Reference::Param(name) => Ok(name.replace('_', ".").into()),
            Reference::ScheduledAt => {
                Ok(Value::Time("2025-03-30T12:00+02:00[Europe/Berlin]".parse().unwrap()))
            }
            _ => Err(Fault::Missing("missing".into())),
        }
    }
}

fn render(text: &str) -> Result<String, String> {
    Template::new(text)?.0.render(&Names, Escape::None).map_err(|fault| fault.to_string())
}

#[test]
fn expressions_have_these_values() {
    for (expression, value) in [
        ("1 + 2 * 3 - 7 // 2 % 2", "6"),
        ("-params.5 / 2", "-2.5"),
        ("params.10 > params.9", "true"),
        ("params.1_10 == '1.1'", "false"),
        ("params.1_10 == 1.1 and params.007 == 7", "true"),
        ("params.no or params.False or params.0 or ''", "false"),
        ("not params.yes == false", "true"),
        ("'b' not in ['a', 1] and 'ell' in 'hello'", "true"),
        ("'a' if params.off else 'b' ~ 1", "b1"),
        ("tasks.a-b.outputs.x | default(3) + 1", "4"),
        ("tasks['a b'].outputs.x is not defined", "true"),
        ("('{\"a\": [1, {\"b\": \"}}\"}]}' | from_json).a[-1].b", "}}"),
        ("'a,b' | split(',') | join('-') | upper | replace('-', '')", "AB"),
        ("[range(2, 5) | sum, '10\\n9' | max, '[1]' | list | length]", "[9,\"10\",1]"),
        ("['[]' | length, 1 in '[10, 11]', '[1.10, 2]'[0]]", "[0,false,\"1.10\"]"),
        ("params.20270102000000000000123 == 20270102000000000000124", "false"),
        ("params.20270102000000000000123 | int + 1", "20270102000000000000124"),
        (
            "'{\"id\": 20270102000000000000123, \"p\": 1.10}' | from_json",
            "{\"id\":20270102000000000000123,\"p\":1.10}",
        ),
        ("'[{\"p\": 0.10000000000000000001}]'[0].p", "0.10000000000000000001"),
        ("'[{\"p\": 1.10}]'[0].p * 2 == 2.2 and '[{\"p\": 1e2}]'[0].p == 100", "true"),
        ("yesterday ~ ' ' ~ tomorrow", "2025-03-29 2025-03-31"),
        ("scheduled_at - 1d", "2025-03-29T12:00:00+01:00"),
        ("scheduled_at - 24h", "2025-03-29T11:00:00+01:00"),
        ("date - 1mo", "2025-02-28"),
        ("date - params.7 * 1d >= '2025-03-23'", "true"),
        (
            "[date | start_of('week'), date | start_of('quarter'), date | format('%u')] | join(' ')",
            "2025-03-24 2025-01-01 7",
        ),
    ] {
        assert_eq!(render(&format!("{{{{ {expression} }}}}")).as_deref(), Ok(value), "{expression}");
    }
}

#[test]
fn slips_are_errors_and_not_surprises() {
    for (expression, fault) in [
        ("params.maybe and true", "neither true nor false"),
        ("params.abc > 1", "not a number"),
        ("\"['a', 'b']\" | list", "is not JSON"),
        ("date - 1", "needs a unit"),
        ("date - 1h", "no hours"),
        ("date | format('yyyyMMdd')", "has no field"),
        ("1 < 2 < 3", "expected an operator or the end"),
        ("params.a = 1", "compare with `==`"),
        ("007", "leading zero"),
        ("170141183460469231731687303715884105727 + 1", "has no result"),
        ("params.1701411834604692317316873037158841057280 == 1", "too long to compute with"),
        ("1 | lenght", "did you mean `length`?"),
        ("secrets.A | upper", "a secret stands alone"),
        ("range(1000000)", "over the limit"),
        ("range(99999) | join(range(99999) | to_json)", "over the limit"),
        (&format!("{}1", "(".repeat(5000)), "over the limit"),
    ] {
        let found = render(&format!("{{{{ {expression} }}}}"));
        assert!(found.as_ref().is_err_and(|it| it.contains(fault)), "{expression} gave {found:?}");
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::with_cases(3000) })]

    #[test]
    fn any_text_has_a_template_that_gives_it(text in "[{}' a]{0,9}") {
        prop_assert_eq!(render(Template::literal(&text).source()), Ok(text));
    }

    #[test]
    fn any_expression_gives_a_value_or_says_why(
        words in prop::collection::vec(r"date|scheduled_at|-|\+|\*|//|%|<|==|in|not|if|else|\(|\)|\[|\]|,|\.é|'é'|0|1\.5|9999y|99999999999s|-9223372036854775807|range\(3\)|\| (int|sum|date|max|format\('%'\))", 1..8),
    ) {
        let outcome = render(&format!("{{{{ {} }}}}", words.join(" ")));
        prop_assert!(outcome.err().is_none_or(|fault| !fault.is_empty()));
    }
}
