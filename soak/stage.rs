//! Where a session that can be moved or handed over is in its life.

#[derive(Debug, PartialEq)]
pub(crate) enum Stage {
    Made,
    Open,
    /// Between `on_leave` or `on_restored`, and `on_arrive`.
    Away,
    Closed,
}
