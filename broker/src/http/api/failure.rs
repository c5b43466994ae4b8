//! The JSON with which a call is refused.

use std::collections::BTreeMap;

use axum::http::{HeaderValue, StatusCode, header};
use axum::response::{IntoResponse, Response};
use serde::Serialize;
use tminus_engine::api::{Illegal, MessagePart, Refusal};
use utoipa::openapi::{self, Content, Ref, RefOr, ResponseBuilder};
use utoipa::{IntoResponses, ToSchema};

use crate::http::auth::CHALLENGE;

/// The result of handling a call.
pub type Handled<T = Response> = Result<T, Failure>;

/// Why a call failed.
#[derive(Debug, Serialize, ToSchema)]
pub struct Failure {
    pub code: Code,
    /// What is wrong, for a person to read.
    pub message: String,
    /// The field, parameter or header that is at fault, such as `delay` or `[2].tag`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub field: Option<String>,
    #[serde(skip)]
    status: StatusCode,
}

/// The kind of a failure. After `inDoubt` the call may or may not have been carried out.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub enum Code {
    Invalid,
    Unauthorized,
    Forbidden,
    NotFound,
    TooLate,
    TooLarge,
    Busy,
    Unavailable,
    InDoubt,
}

/// An error may quote what the client sent, and is not counted against the budget for answers.
const MAX_TEXT_BYTES: usize = 1024;

fn shortened(text: impl ToString) -> String {
    let text = text.to_string();
    text[..text.floor_char_boundary(MAX_TEXT_BYTES)].to_owned()
}

impl Failure {
    pub fn new(code: Code, message: impl ToString) -> Self {
        let status = match code {
            Code::Invalid => StatusCode::BAD_REQUEST,
            Code::Unauthorized => StatusCode::UNAUTHORIZED,
            Code::Forbidden => StatusCode::FORBIDDEN,
            Code::NotFound => StatusCode::NOT_FOUND,
            Code::TooLate => StatusCode::CONFLICT,
            Code::TooLarge => StatusCode::PAYLOAD_TOO_LARGE,
            Code::Busy => StatusCode::TOO_MANY_REQUESTS,
            Code::Unavailable | Code::InDoubt => StatusCode::SERVICE_UNAVAILABLE,
        };
        Self { code, message: shortened(message), field: None, status }
    }

    pub fn invalid(field: &str, message: impl ToString) -> Self {
        Self::new(Code::Invalid, message).of(field)
    }

    /// Names the field that is at fault.
    pub fn of(self, field: &str) -> Self {
        Self { field: Some(shortened(field)), ..self }
    }

    pub fn with_status(self, status: StatusCode) -> Self {
        Self { status, ..self }
    }

    /// Converts a refusal of a call whose time was given in `time_field`.
    pub fn with_time_in(refusal: Refusal, time_field: Option<&str>) -> Self {
        match (&refusal, time_field) {
            (
                Refusal::IllegalMessage(Illegal { part: MessagePart::DeliveryTime, .. }),
                Some(field),
            ) => Self::from(refusal).of(field),
            _ => refusal.into(),
        }
    }
}

impl From<Refusal> for Failure {
    fn from(refusal: Refusal) -> Self {
        let (code, field) = match refusal {
            Refusal::Unavailable(_)
            | Refusal::Closing
            | Refusal::Storage(_)
            | Refusal::NameElsewhere
            | Refusal::Moving(_) => (Code::Unavailable, None),
            Refusal::InDoubt => (Code::InDoubt, None),
            Refusal::Busy(_) => (Code::Busy, None),
            Refusal::Limit(_) | Refusal::Forbidden(_) => (Code::Forbidden, None),
            Refusal::NoTopic(_) => (Code::NotFound, Some("topic")),
            Refusal::NoGroup(_) => (Code::NotFound, Some("group")),
            Refusal::NotFound(_) => (Code::NotFound, None),
            Refusal::TooLate(_) => (Code::TooLate, None),
            Refusal::IllegalMessage(Illegal { part, .. }) => match part {
                MessagePart::Body => (Code::TooLarge, Some("body")),
                MessagePart::Properties => (Code::TooLarge, Some("properties")),
                MessagePart::DeliveryTime | MessagePart::Other => (Code::Invalid, None),
            },
            Refusal::BadFilter(_)
            | Refusal::Invalid(_)
            | Refusal::NoSubscription
            | Refusal::StaleSubscription => (Code::Invalid, None),
        };
        Self { field: field.map(Into::into), ..Self::new(code, refusal) }
    }
}

impl IntoResponse for Failure {
    fn into_response(self) -> Response {
        let advice = match self.code {
            Code::Unauthorized => Some((header::WWW_AUTHENTICATE, CHALLENGE)),
            Code::Busy | Code::Unavailable => Some((header::RETRY_AFTER, "1")),
            _ => None,
        };
        let text = serde_json::to_string(&self).expect("a failure is plain data") + "\n";
        let mut response =
            (self.status, [(header::CONTENT_TYPE, "application/json")], text).into_response();
        response
            .headers_mut()
            .extend(advice.map(|(name, it)| (name, HeaderValue::from_static(it))));
        response
    }
}

impl IntoResponses for Failure {
    fn responses() -> BTreeMap<String, RefOr<openapi::Response>> {
        let response = |(status, description): (&str, &str)| {
            let content = Content::new(Some(Ref::from_schema_name(Self::name())));
            let response = ResponseBuilder::new()
                .description(description)
                .content("application/json", content);
            (status.to_owned(), response.into())
        };
        BTreeMap::from(
            [
                ("4XX", "The call was refused."),
                ("503", "The broker or a shard cannot serve just now."),
            ]
            .map(response),
        )
    }
}
