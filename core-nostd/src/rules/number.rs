//! Arithmetic that remembers its rounding, so that boundaries fall where written decimals say.

use core::cmp::Ordering;

use bytemuck::{Pod, Zeroable};

use crate::program::Arithmetic;

/// A little over the relative error of one correctly rounded operation.
pub(crate) const ROUNDING: f64 = 1.2e-16;

/// A number, and how far it may be from the result of exact decimal arithmetic.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Number {
    /// NaN where there is no value.
    pub value: f64,
    pub error: f64,
}

impl Number {
    pub const NONE: Number = Number { value: f64::NAN, error: 0.0 };

    /// A number that was rounded once, on its way from decimal text.
    #[inline]
    pub fn read(value: f64) -> Number {
        Number::with_error(value, 0.0)
    }

    #[inline]
    pub fn with_error(value: f64, inherited: f64) -> Number {
        Number { value, error: inherited + value.abs() * ROUNDING }
    }

    #[inline]
    pub fn get(self) -> Option<f64> {
        self.value.is_finite().then_some(self.value)
    }

    #[inline]
    pub fn apply(self, operation: Arithmetic, other: Number) -> Number {
        let (a, b) = (self.value, other.value);
        match operation {
            Arithmetic::Add => Number::with_error(a + b, self.error + other.error),
            Arithmetic::Subtract => Number::with_error(a - b, self.error + other.error),
            Arithmetic::Multiply => Number::with_error(a * b, a.abs() * other.error + b.abs() * self.error),
            Arithmetic::Divide if b.abs() <= other.error => Number::NONE,
            Arithmetic::Divide => Number::with_error(a / b, (self.error + (a / b).abs() * other.error) / b.abs()),
            Arithmetic::Remainder if b.abs() <= other.error => Number::NONE,
            Arithmetic::Remainder => self.remainder(other),
        }
    }

    /// What falls short of the divisor only by rounding is 0.
    fn remainder(self, divisor: Number) -> Number {
        let (rest, error) =
            (libm::fmod(self.value, divisor.value), self.error + (self.value / divisor.value).abs() * divisor.error);
        Number::with_error(if divisor.value.abs() - rest.abs() <= error { 0.0 } else { rest }, error)
    }

    pub fn abs(self) -> Number {
        Number { value: self.value.abs(), ..self }
    }

    pub fn sqrt(self) -> Number {
        let root = libm::sqrt(if self.value.abs() <= self.error { 0.0 } else { self.value });
        Number::with_error(root, if root > 0.0 { self.error / root } else { 0.0 })
    }

    /// Numbers within each other's error are equal. There is no order if either has no value.
    #[inline]
    pub fn order(self, other: Number) -> Option<Ordering> {
        let (a, b) = (self.get()?, other.get()?);
        if (a - b).abs() <= self.error + other.error { Some(Ordering::Equal) } else { a.partial_cmp(&b) }
    }
}
