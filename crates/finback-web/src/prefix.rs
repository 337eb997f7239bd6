//! Serving under a path, as at `https://tools.example/finback/`. Routes and pages know nothing of it: it is taken off
//! each request here, and put on each address in a page.

use axum::http::Uri;
use maud::Markup;

/// The attributes of a page that hold an address. The scripts see to those of the API.
const ADDRESS_ATTRIBUTES: [&str; 3] = ["href", "src", "data-pin"];

/// A proxy may pass the prefix on, or take it off itself.
pub fn strip(prefix: &str, uri: &mut Uri) {
    let whole = uri.path_and_query().map_or("", |it| it.as_str());
    let Some(rest) = whole.strip_prefix(prefix).filter(|_| !prefix.is_empty()) else { return };
    let stripped = match rest.chars().next() {
        Some('/') => rest.parse(),
        None | Some('?') => format!("/{rest}").parse(),
        Some(_) => return,
    };
    if let Ok(stripped) = stripped {
        *uri = stripped;
    }
}

/// Users' text has its quotes escaped, so only an attribute can match.
pub fn add(prefix: &str, page: Markup) -> String {
    let mut html = page.0;
    if !prefix.is_empty() {
        for name in ADDRESS_ATTRIBUTES {
            html = html.replace(&format!(" {name}=\"/"), &format!(" {name}=\"{prefix}/"));
        }
    }
    html
}

#[cfg(test)]
mod tests {
    use super::*;
    use maud::html;

    #[test]
    fn only_a_whole_prefix_comes_off() {
        for (given, expected) in [
            ("/fb/runs?a=/fb", "/runs?a=/fb"),
            ("/fb", "/"),
            ("/fb?a", "/?a"),
            ("/fbx", "/fbx"),
            ("/runs", "/runs"),
        ] {
            let mut uri = Uri::from_static(given);
            strip("/fb", &mut uri);
            assert_eq!(uri, expected);
        }
    }

    #[test]
    fn text_that_looks_like_a_link_stays_as_it_is() {
        let text = r#"<a href="/x">"#;
        let page = html! { a href="/runs" title=(text) { (text) } };
        assert_eq!(add("/fb", page), html! { a href="/fb/runs" title=(text) { (text) } }.0);
    }
}
