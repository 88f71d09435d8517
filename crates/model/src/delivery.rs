//! What a transport knows about whether its peer has received the data sent to it.

#[derive(Clone, Copy, Default)]
pub struct Delivery {
    /// Rises whenever the peer acknowledges something.
    pub acknowledged: u64,
    /// Something that was sent may still be on its way.
    pub is_pending: bool,
    /// The peer has closed or reset the connection.
    pub has_left: bool,
}
