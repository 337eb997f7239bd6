//! The ways in which a webhook's sender can show that it has the secret.

use super::delivery::Delivery;
use base64::prelude::{BASE64_STANDARD, Engine};
use finback_core::Digest;
use jiff::Timestamp;
use ring::hmac;

/// How far the time under a signature of Standard Webhooks may be from the master's.
const MAX_SKEW_SECONDS: u64 = 5 * 60;

/// From the worst to the best.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Proof {
    None,
    /// The signature is right, but not of about now.
    Outdated,
    Valid,
}

pub fn check(delivery: &Delivery, secret: &str, now: Timestamp) -> Proof {
    if has_token(delivery, secret) || has_github_signature(delivery, secret) == Some(true) {
        return Proof::Valid;
    }
    standard_signature(delivery, secret, now).unwrap_or(Proof::None)
}

fn has_token(delivery: &Delivery, secret: &str) -> bool {
    let authorization = delivery.header("authorization").and_then(|value| value.split_once(' '));
    let bearer = authorization
        .filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"))
        .map(|(_, token)| token.trim());
    // How long it takes to compare two digests tells nothing of the secret.
    let is_secret = |token: &str| Digest::of(token.as_bytes()) == Digest::of(secret.as_bytes());
    bearer.into_iter().chain(delivery.header("x-gitlab-token")).any(is_secret)
}

fn has_github_signature(delivery: &Delivery, secret: &str) -> Option<bool> {
    let signature = hex::decode(delivery.header("x-hub-signature-256")?.strip_prefix("sha256=")?).ok()?;
    Some(
        hmac::verify(&hmac::Key::new(hmac::HMAC_SHA256, secret.as_bytes()), &delivery.body, &signature)
            .is_ok(),
    )
}

/// The key is in Base64. A sender that is changing its key signs with several.
fn standard_signature(delivery: &Delivery, secret: &str, now: Timestamp) -> Option<Proof> {
    let signatures = delivery.header("webhook-signature")?.split(' ');
    let id = delivery.header("webhook-id")?;
    let time = delivery.header("webhook-timestamp")?;
    let key = BASE64_STANDARD
        .decode(secret.strip_prefix("whsec_").unwrap_or(secret))
        .ok()
        .filter(|key| !key.is_empty())?;
    let mut context = hmac::Context::with_key(&hmac::Key::new(hmac::HMAC_SHA256, &key));
    context.update(format!("{id}.{time}.").as_bytes());
    context.update(&delivery.body);
    let expected = Digest::of(context.sign().as_ref());
    let mut signatures = signatures.filter_map(|text| BASE64_STANDARD.decode(text.strip_prefix("v1,")?).ok());
    signatures.find(|signature| Digest::of(signature) == expected)?;
    let is_recent = time.parse::<i64>().ok()?.abs_diff(now.as_second()) <= MAX_SKEW_SECONDS;
    Some(if is_recent { Proof::Valid } else { Proof::Outdated })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn delivery(headers: &[(&str, &str)], body: &'static str) -> Delivery {
        let headers = headers.iter().map(|&(name, value)| (name.into(), value.into())).collect();
        Delivery { headers, body: body.into(), ..Delivery::default() }
    }

    /// The values are the example in GitHub's documentation.
    #[test]
    fn a_github_signature_covers_the_body() {
        let headers = [(
            "x-hub-signature-256",
            "sha256=757107ea0eb2509fc211221cce984b8a37570b6d7586c22c46f4379c8b043e17",
        )];
        let proof = |body, secret| check(&delivery(&headers, body), secret, Timestamp::MIN);
        assert_eq!(proof("Hello, World!", "It's a Secret to Everybody"), Proof::Valid);
        assert_eq!(proof("Hello, World?", "It's a Secret to Everybody"), Proof::None);
        assert_eq!(proof("Hello, World!", "It's a secret to everybody"), Proof::None);
    }

    /// The values are the test case of the libraries of Standard Webhooks.
    #[test]
    fn a_standard_signature_covers_the_id_and_the_time_too() {
        let proof = |id, now| {
            let signatures = "v1,AAAA v2,AAAA v1,g0hM9SsE+OTPJTGt/tmIKtSyZlE3uFJELVlNIOLJ1OE=";
            let headers =
                [("webhook-id", id), ("webhook-timestamp", "1614265330"), ("webhook-signature", signatures)];
            let delivery = delivery(&headers, r#"{"test": 2432232314}"#);
            check(&delivery, "whsec_MfKQ9r8GKYqrTwjUPD8ILPZIo2LaLaSw", Timestamp::from_second(now).unwrap())
        };
        assert_eq!(proof("msg_p5jXN8AQM9LWM0D4loKWxJek", 1_614_265_630), Proof::Valid);
        assert_eq!(proof("msg_p5jXN8AQM9LWM0D4loKWxJek", 1_614_265_631), Proof::Outdated);
        assert_eq!(proof("msg_p5jXN8AQM9LWM0D4loKWxJek", 1_614_265_029), Proof::Outdated);
        assert_eq!(proof("msg_another", 1_614_265_330), Proof::None);
    }

    #[test]
    fn a_token_is_the_secret_itself() {
        let proof = |name, value| check(&delivery(&[(name, value)], ""), "sesame", Timestamp::MIN);
        assert_eq!(
            [proof("authorization", "bearer sesame"), proof("x-gitlab-token", "sesame")],
            [Proof::Valid; 2]
        );
        let wrong = [
            proof("authorization", "Basic sesame"),
            proof("authorization", "Bearer sesam"),
            proof("x-gitlab-token", ""),
        ];
        assert_eq!(wrong, [Proof::None; 3]);
    }
}
