//! The seeded random number generator. A seed replays only while every draw keeps its place in the order.

use std::time::Duration;

pub struct Rng(fastrand::Rng);

impl Rng {
    pub fn new(seed: u64) -> Self {
        Self(fastrand::Rng::with_seed(seed))
    }

    pub fn bits(&mut self) -> u64 {
        self.0.u64(..)
    }

    pub fn below(&mut self, bound: usize) -> usize {
        self.0.usize(..bound)
    }

    pub fn one_in(&mut self, odds: usize) -> bool {
        self.below(odds) == 0
    }

    pub fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.below(choices.len())]
    }

    /// Picks each choice as often as its weight says.
    pub fn weighted<T: Copy>(&mut self, choices: &[(T, usize)]) -> T {
        let repeated = choices.iter().flat_map(|&(choice, weight)| std::iter::repeat_n(choice, weight));
        self.pick(&repeated.collect::<Vec<_>>())
    }

    /// A duration between two numbers of milliseconds, with every order of magnitude as likely as any other.
    pub fn millis(&mut self, shortest: f64, longest: f64) -> Duration {
        Duration::from_micros((shortest * (longest / shortest).powf(self.0.f64()) * 1000.0) as u64)
    }

    pub fn up_to(&mut self, longest: Duration) -> Duration {
        longest.mul_f64(self.0.f64())
    }
}
