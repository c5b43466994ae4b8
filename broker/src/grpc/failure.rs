//! The status with which a gRPC request is refused.

use tminus_engine::api::{Illegal, MessagePart, Refusal};
use tminus_protocol::grpc::{Status, code};

/// A status that is not OK. RocketMQ's API puts it in the response, and not in gRPC's trailers.
pub struct Failure(pub Status);

/// The result of handling a request.
pub type Handled<T> = Result<T, Failure>;

impl Failure {
    pub fn new(code: i32, cause: impl ToString) -> Self {
        Self(Status::new(code, cause))
    }

    pub fn no_lite_topics() -> Self {
        Self::new(
            code::UNSUPPORTED,
            "lite topics are not supported; use a simple or a push consumer",
        )
    }
}

impl From<Refusal> for Failure {
    fn from(refusal: Refusal) -> Self {
        let code = match refusal {
            Refusal::Unavailable(_)
            | Refusal::Closing
            | Refusal::InDoubt
            | Refusal::Storage(_)
            | Refusal::NameElsewhere
            | Refusal::Moving(_) => code::INTERNAL_SERVER_ERROR,
            Refusal::Busy(_) => code::TOO_MANY_REQUESTS,
            Refusal::Limit(_) | Refusal::Forbidden(_) => code::FORBIDDEN,
            Refusal::NoTopic(_) => code::TOPIC_NOT_FOUND,
            Refusal::NoGroup(_) => code::GROUP_NOT_FOUND,
            Refusal::NotFound(_) => code::NOT_FOUND,
            Refusal::BadFilter(_) => code::ILLEGAL_FILTER,
            Refusal::IllegalMessage(Illegal { part, .. }) => match part {
                MessagePart::Body => code::BODY_TOO_LARGE,
                MessagePart::Properties => code::PROPERTIES_TOO_LARGE,
                MessagePart::DeliveryTime => code::ILLEGAL_DELIVERY_TIME,
                MessagePart::Other => code::BAD_REQUEST,
            },
            Refusal::Invalid(_)
            | Refusal::TooLate(_)
            | Refusal::NoSubscription
            | Refusal::StaleSubscription => code::BAD_REQUEST,
        };
        Self::new(code, refusal)
    }
}
