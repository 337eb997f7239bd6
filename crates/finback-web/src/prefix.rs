//! Serving under a path, as at `https://tools.example/finback/`, and under a project's path below that. Routes and
//! pages know nothing of either: they are taken off each request here, and put on each address in a page.

use axum::extract::Request;
use axum::http::Uri;
use finback_workflow::Project;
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

/// The project that a request's address has named.
#[derive(Clone)]
pub struct NamedProject(pub Project);

pub fn strip_project(mut request: Request) -> Request {
    let name = request.uri().path().strip_prefix("/projects/").and_then(|rest| rest.split('/').next());
    if let Some((name, Ok(project))) = name.map(|name| (name, name.parse())) {
        let path = format!("/projects/{name}");
        strip(&path, request.uri_mut());
        request.extensions_mut().insert(NamedProject(project));
    }
    request
}

/// What stands before the addresses in a page.
#[derive(Clone, Default)]
pub struct Base {
    pub site: String,
    pub project: String,
}

impl Base {
    /// An address that starts with `/` is in the project, and one that starts with `~/` is in none. Users' text has its
    /// quotes escaped, so only an attribute can match.
    pub fn add_to(&self, page: Markup) -> String {
        let Self { site, project } = self;
        let mut html = page.0;
        if !site.is_empty() || !project.is_empty() {
            for name in ADDRESS_ATTRIBUTES {
                html = html.replace(&format!(" {name}=\"/"), &format!(" {name}=\"{site}{project}/"));
            }
        }
        for name in ["href", "src"] {
            let outside = format!(" {name}=\"~/");
            if html.contains(&outside) {
                html = html.replace(&outside, &format!(" {name}=\"{site}/"));
            }
        }
        html
    }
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
        let page = html! { a href="/runs" title=(text) { (text) } a href="~/projects" {} };
        let base = Base { site: "/fb".into(), project: "/projects/web".into() };
        assert_eq!(
            base.add_to(page),
            html! { a href="/fb/projects/web/runs" title=(text) { (text) } a href="/fb/projects" {} }.0
        );
    }
}
