//! Reads the alert routes of a workflow or of the cluster, and the cluster's mail server.

use super::Reader;
use super::shapes::Entry;
use crate::alerts::{ClusterAlerts, Destination, Encryption, Event, Format, MailServer, Route, is_address};
use crate::expression::{Reference, Template};
use crate::problem::quoted;
use crate::yaml::Node;
use crate::{keys, limits};

impl Reader<'_> {
    pub fn cluster_alerts(&mut self, root: &Node) -> ClusterAlerts {
        let mut cluster = ClusterAlerts::default();
        for entry in self.entries(root, "the file", "key") {
            match entry.key {
                "alerts" => cluster.routes = self.routes(entry.value),
                "smtp" => cluster.smtp = self.mail_server(&entry),
                _ => self.unknown_key(&entry, &keys::CLUSTER_ALERTS),
            }
        }
        let mails = cluster.routes.iter().any(|route| matches!(route.to, Destination::Email(_)));
        if mails && cluster.smtp.is_none() && self.problems.is_empty() {
            self.refuse(root.at, "e-mail needs a mail server", "add `smtp: {host: HOST, from: ADDRESS}`");
        }
        cluster
    }

    pub(super) fn routes(&mut self, node: &Node) -> Vec<Route> {
        if let Some(item) = Self::items(node).get(limits::ALERT_ROUTES) {
            self.refuse(
                item.at,
                format!("`alerts` is over the limit of {} entries", limits::ALERT_ROUTES),
                "remove some",
            );
            return Vec::new();
        }
        Self::items(node).iter().filter_map(|item| self.route(item)).collect()
    }

    fn route(&mut self, node: &Node) -> Option<Route> {
        let problems_before = self.problems.len();
        let all = Event::NAMED.iter().map(|&(_, event)| event);
        let mut on = all.filter(|event| event.is_on_by_default()).collect();
        let mut destinations = Vec::new();
        let mut sign = None;
        for entry in self.entries(node, "an alert", "key") {
            let items = Self::items(entry.value).iter();
            match (entry.key, Format::NAMED.iter().find(|(name, _)| *name == entry.key)) {
                ("on", _) => {
                    on = items
                        .filter_map(|value| self.choice(&Entry { value, ..entry }, &Event::NAMED))
                        .collect();
                }
                ("sign", _) => sign = self.secret_text(&entry),
                ("email", _) if items.len() > 0 => {
                    destinations
                        .push(Destination::Email(items.filter_map(|item| self.address(item)).collect()));
                }
                (_, Some(&(_, format))) => {
                    let Some(url) = self.secret_text(&entry) else { continue };
                    if !["http://", "https://", "{{"].iter().any(|start| url.source().starts_with(start)) {
                        self.refuse(
                            entry.value.at,
                            format!("`{}` takes a URL", entry.key),
                            "start it with https://",
                        );
                    }
                    destinations.push(Destination::Hook { format, url, signing_key: None });
                }
                ("email", _) => {}
                _ => self.unknown_key(&entry, &keys::names(keys::ROUTE)),
            }
        }
        match (&mut destinations[..], sign) {
            ([Destination::Hook { format: Format::Dingtalk | Format::Feishu, signing_key, .. }], sign) => {
                *signing_key = sign;
            }
            ([_], None) => {}
            ([_], Some(_)) => self.refuse(node.at, "only `dingtalk` and `feishu` take `sign`", "remove it"),
            _ if self.problems.len() > problems_before => {}
            _ => self.refuse(
                node.at,
                "an alert has one of webhook, slack, dingtalk, feishu and email",
                "start each with `- `",
            ),
        }
        Some(Route { on, to: destinations.pop()? })
    }

    fn mail_server(&mut self, whole: &Entry) -> Option<MailServer> {
        let problems_before = self.problems.len();
        let mut host = None;
        let mut port = None;
        let mut encryption = None;
        let mut user = None;
        let mut password = None;
        let mut from = None;
        let mut certificate = None;
        for entry in self.entries(whole.value, "`smtp`", "key") {
            match entry.key {
                "host" => host = self.name(&entry),
                "port" => port = self.whole_number(&entry, 1..=u16::MAX),
                "encryption" => encryption = self.choice(&entry, &keys::ENCRYPTION),
                "certificate" => certificate = self.certificate(&entry),
                "user" => user = self.name(&entry),
                "password" => password = self.secret_text(&entry),
                "from" => from = self.address(entry.value),
                _ => self.unknown_key(&entry, &keys::MAIL_SERVER),
            }
        }
        if password.as_ref().is_some_and(|password: &Template| !password.has_expressions()) {
            self.refuse(
                whole.at,
                "the password would be stored as it is",
                "use `finback secret set NAME`, and write \"{{ secrets.NAME }}\"",
            );
        }
        let (Some(host), Some(from), true) = (host, from, user.is_some() == password.is_some()) else {
            if self.problems.len() == problems_before {
                self.refuse(
                    whole.at,
                    "`smtp` needs `host` and `from`, and both or neither of `user` and `password`",
                    "add what is missing",
                );
            }
            return None;
        };
        let is_local = host == "localhost"
            || host.parse::<std::net::IpAddr>().is_ok_and(|address| address.is_loopback());
        let encryption = encryption.unwrap_or(match port {
            Some(465) => Encryption::Tls,
            _ if is_local && certificate.is_none() => Encryption::None,
            _ => Encryption::Starttls,
        });
        if encryption == Encryption::None && certificate.is_some() {
            self.refuse(
                whole.at,
                "`certificate` has no effect with `encryption: none`",
                "remove one of them",
            );
        }
        let port = port.unwrap_or(match encryption {
            Encryption::Starttls => 587,
            Encryption::Tls => 465,
            Encryption::None => 25,
        });
        Some(MailServer { host, port, encryption, login: user.zip(password), from, certificate })
    }

    fn certificate(&mut self, entry: &Entry) -> Option<Template> {
        let template = self.secret_text(entry)?;
        if template.source().contains("PRIVATE KEY") {
            self.refuse(entry.value.at, "`certificate` holds a private key", "leave only the certificate");
        } else if !template.has_expressions() && !template.source().contains("-----BEGIN CERTIFICATE-----") {
            self.refuse(
                entry.value.at,
                "`certificate` takes the certificate itself, not a path",
                "paste its PEM text below `certificate: |`, or name a secret that holds it",
            );
        }
        Some(template)
    }

    fn address(&mut self, node: &Node) -> Option<String> {
        self.parsed(node, "an address", |text| {
            if is_address(text) {
                Ok(text.to_owned())
            } else {
                Err(format!("{} is not one e-mail address; write several as a list", quoted(text)))
            }
        })
    }

    /// Reads a template that may name only secrets, since an alert may belong to no run.
    fn secret_text(&mut self, entry: &Entry) -> Option<Template> {
        let text = self.value(entry.value, &quoted(entry.key))?;
        let template = Template::new(text).and_then(|(template, references)| {
            if references.iter().all(|reference| matches!(reference, Reference::Secret(_))) {
                Ok(template)
            } else {
                Err("an alert can name only secrets, as `{{ secrets.NAME }}`".into())
            }
        });
        self.accept(entry.value.at, template)
    }
}
