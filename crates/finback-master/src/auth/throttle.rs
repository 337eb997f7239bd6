//! Limits how often a wrong password or a webhook's short secret may be tried.

use finback_core::time::Tick;
use std::collections::HashMap;
use std::net::{IpAddr, Ipv6Addr};
use std::time::Duration;

const MAX_KEYS: usize = 30_000;

/// Failures are counted under three keys, so that one address cannot use up a user's allowance, and so cannot lock them out.
#[derive(Clone, PartialEq, Eq, Hash)]
enum Key {
    Pair(Option<IpAddr>, String),
    Address(Option<IpAddr>),
    User(String),
}

/// For each key, when all its failures will have been forgiven.
#[derive(Default)]
pub struct Throttle(HashMap<Key, Tick>);

impl Key {
    fn all(address: Option<IpAddr>, user: &str) -> [Self; 3] {
        // One machine often has a whole /64.
        let address = address.map(|address| match address {
            IpAddr::V6(address) => Ipv6Addr::from_bits(address.to_bits() >> 64 << 64).into(),
            IpAddr::V4(_) => address,
        });
        [Self::Pair(address, user.into()), Self::Address(address), Self::User(user.into())]
    }

    /// How many failures are allowed at once, and how long it takes to earn one more.
    fn allowance(&self) -> (u32, Duration) {
        match self {
            Self::Pair(..) => (5, Duration::from_secs(60)),
            Self::Address(_) => (30, Duration::from_secs(10)),
            Self::User(_) => (30, Duration::from_secs(10)),
        }
    }
}

impl Throttle {
    /// Counts a try as a failure beforehand, so that many at once gain nothing. The error is the time to wait.
    pub fn charge(&mut self, address: Option<IpAddr>, user: &str, now: Tick) -> Result<(), Duration> {
        if self.0.len() >= MAX_KEYS {
            self.0.retain(|_, forgiven| *forgiven > now);
        }
        let keys = Key::all(address, user);
        let wait = |key: &Key| {
            let (tries, each) = key.allowance();
            match self.0.get(key) {
                None if self.0.len() >= MAX_KEYS => each,
                forgiven => {
                    forgiven.map_or(Duration::ZERO, |it| it.since(now)).saturating_sub(each * (tries - 1))
                }
            }
        };
        if let Some(wait) = keys.iter().map(wait).max().filter(|wait| !wait.is_zero()) {
            return Err(Duration::from_secs(wait.as_secs_f64().ceil() as u64));
        }
        for key in keys {
            let (_, each) = key.allowance();
            let forgiven = self.0.entry(key).or_default();
            *forgiven = now.max(*forgiven) + each;
        }
        Ok(())
    }

    /// Takes back the charge for a try whose password was right.
    pub fn refund(&mut self, address: Option<IpAddr>, user: &str) {
        for key in Key::all(address, user) {
            let (_, each) = key.allowance();
            if let Some(Tick(forgiven)) = self.0.get_mut(&key) {
                *forgiven = forgiven.saturating_sub(each);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn guesses_are_slowed_and_lock_nobody_else_out() {
        let mut throttle = Throttle::default();
        let at = |seconds| Tick(Duration::from_secs(seconds));
        let [guesser, neighbour, owner] =
            ["2001:db8::1", "2001:db8::2", "192.0.2.1"].map(|it| it.parse().ok());
        assert_eq!((0..100).filter(|_| throttle.charge(guesser, "ann", at(0)).is_ok()).count(), 5);
        assert_eq!(throttle.charge(neighbour, "ann", at(15)), Err(Duration::from_secs(45)));
        assert_eq!(
            (0..3600).filter(|&second| throttle.charge(guesser, "ann", at(second)).is_ok()).count(),
            59
        );
        for _ in 0..100 {
            assert_eq!(throttle.charge(owner, "ann", at(3600)), Ok(()));
            throttle.refund(owner, "ann");
        }
        assert_eq!(
            (0..100).filter(|n| throttle.charge(guesser, &format!("user{n}"), at(9000)).is_ok()).count(),
            30
        );
        assert_eq!(
            (0..100)
                .filter(|&n| throttle.charge(Some([192, 0, 2, n].into()), "bob", at(9000)).is_ok())
                .count(),
            30
        );
    }
}
