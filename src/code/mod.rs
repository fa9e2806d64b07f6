//! One model of a function, whatever language it was written in.
