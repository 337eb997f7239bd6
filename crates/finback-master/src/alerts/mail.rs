//! Sends one mail to all the addresses that the server takes.

use super::message::{Message, Secrets};
use super::relay;
use super::retry::{SendError, SendErrorKind, SendResult};
use finback_workflow::alerts::MailServer;
use lettre::Address;
use lettre::message::header::ContentType;
use lettre::transport::smtp::client::AsyncSmtpConnection;
use lettre::transport::smtp::commands::{Data, Mail, Rcpt};
use lettre::transport::smtp::extension::{Extension, MailBodyParameter, MailParameter};
use std::time::Duration;

/// The mail's fate is known by then, so a server that does not answer the goodbye must not make the try fail.
const QUIT_TIMEOUT: Duration = Duration::from_secs(1);

/// Gives each address's outcome, or the fault that all of them share.
pub async fn send(
    message: &Message<'_>,
    addresses: &[String],
    server: &MailServer,
    secrets: &Secrets,
) -> Result<Vec<SendResult>, SendError> {
    let mut connection = relay::connect(server, secrets).await?;
    let outcomes = transact(&mut connection, message, addresses, &server.from).await;
    let _ = tokio::time::timeout(QUIT_TIMEOUT, connection.abort()).await;
    outcomes
}

async fn transact(
    connection: &mut AsyncSmtpConnection,
    message: &Message<'_>,
    addresses: &[String],
    from: &str,
) -> Result<Vec<SendResult>, SendError> {
    let takes_unicode = connection.server_info().supports_feature(Extension::SmtpUtfEight);
    let from = parse_address(from, takes_unicode)?;
    let recipients: Vec<_> = addresses.iter().map(|address| parse_address(address, takes_unicode)).collect();
    let mut options = Vec::new();
    if takes_unicode && recipients.iter().flatten().chain([&from]).any(|it| !it.to_string().is_ascii()) {
        options.push(MailParameter::SmtpUtfEight);
        options.push(MailParameter::Body(MailBodyParameter::EightBitMime));
    }
    connection.command(Mail::new(Some(from.clone()), options)).await?;

    let mut outcomes = Vec::new();
    let mut accepted = Vec::new();
    for recipient in recipients {
        let outcome = match recipient {
            Ok(address) => offer(connection, address).await,
            Err(fault) => Err(fault),
        };
        if let Ok(address) = &outcome {
            accepted.push(address.clone());
        }
        outcomes.push(outcome.map(drop));
    }
    if !accepted.is_empty() {
        let sent = send_content(connection, message, from, accepted).await;
        for outcome in outcomes.iter_mut().filter(|outcome| outcome.is_ok()) {
            outcome.clone_from(&sent);
        }
    }
    Ok(outcomes)
}

fn parse_address(text: &str, takes_unicode: bool) -> Result<Address, SendError> {
    if !text.is_ascii() && !takes_unicode {
        return Err(SendError::refused(format!(
            "the mail server takes only addresses in ASCII, and {text} is not"
        )));
    }
    text.parse().map_err(|error| SendError::refused(format!("{text} is not an address: {error}")))
}

async fn offer(connection: &mut AsyncSmtpConnection, address: Address) -> Result<Address, SendError> {
    connection.command(Rcpt::new(address.clone(), Vec::new())).await?;
    Ok(address)
}

async fn send_content(
    connection: &mut AsyncSmtpConnection,
    message: &Message<'_>,
    from: Address,
    to: Vec<Address>,
) -> SendResult {
    let mut mail = lettre::Message::builder()
        .message_id(Some(format!("<{}@{}>", message.alert.id, from.domain())))
        .from(from.into())
        .subject(message.headline())
        .header(ContentType::TEXT_PLAIN);
    for address in to {
        mail = mail.to(address.into());
    }
    let mail = mail.body(message.text() + "\n").map_err(SendError::refused)?;
    connection.command(Data).await?;
    match connection.message(&mail.formatted()).await {
        Ok(_) => Ok(()),
        // At this point a server refuses a mail for its size, or as spam.
        Err(error) if error.is_permanent() => Err(SendError::new(SendErrorKind::Unacceptable, error)),
        Err(error) => Err(error.into()),
    }
}
