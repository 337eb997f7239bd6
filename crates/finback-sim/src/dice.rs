use std::time::Duration;

/// True time since the simulation began. No simulated part can read it.
pub type Time = Duration;

pub struct Dice(fastrand::Rng);

impl Dice {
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

    /// Between two numbers of milliseconds, with every order of magnitude as likely as any other.
    pub fn span(&mut self, shortest: f64, longest: f64) -> Duration {
        Duration::from_micros((shortest * (longest / shortest).powf(self.0.f64()) * 1000.0) as u64)
    }

    pub fn up_to(&mut self, longest: Duration) -> Duration {
        longest.mul_f64(self.0.f64())
    }
}
