//! The cluster's secret key, which is in a file and never in the database, and what is done with it.

use super::folder::{DataFolder, KEY_FILE};
use finback_core::Secret;
use ring::aead::{Aad, CHACHA20_POLY1305, LessSafeKey, NONCE_LEN, Nonce, UnboundKey};

pub fn exists(folder: &DataFolder) -> bool {
    folder.identity().join(KEY_FILE).exists()
}

/// Tells whether two masters have the same key and certificate.
pub fn fingerprint(folder: &DataFolder) -> anyhow::Result<String> {
    Ok(folder.derive_secret(&format!("fingerprint {}", folder.tls_identity()?.pin()))?.reveal())
}

fn cipher(folder: &DataFolder) -> anyhow::Result<LessSafeKey> {
    let key = UnboundKey::new(&CHACHA20_POLY1305, folder.secret(KEY_FILE)?.as_key());
    Ok(LessSafeKey::new(key.map_err(anyhow::Error::msg)?))
}

/// Encrypts a value, and gives a random nonce followed by the ciphertext. The name is authenticated, so that values cannot change places.
pub fn seal(folder: &DataFolder, name: &str, value: &str) -> anyhow::Result<Vec<u8>> {
    let random = Secret::random();
    let mut bytes = Vec::from(value);
    let nonce = std::array::from_fn(|i| random.as_key()[i]);
    cipher(folder)?
        .seal_in_place_append_tag(Nonce::assume_unique_for_key(nonce), Aad::from(name), &mut bytes)
        .map_err(anyhow::Error::msg)?;
    Ok([&nonce[..], &bytes].concat())
}

/// Decrypts a value, or returns `None` if it was sealed with another key or name.
pub fn unseal(folder: &DataFolder, name: &str, mut bytes: Vec<u8>) -> anyhow::Result<Option<String>> {
    let cipher = cipher(folder)?;
    Ok(bytes.split_first_chunk_mut::<NONCE_LEN>().and_then(|(nonce, sealed)| {
        let plain =
            cipher.open_in_place(Nonce::assume_unique_for_key(*nonce), Aad::from(name), sealed).ok()?;
        String::from_utf8(plain.into()).ok()
    }))
}
