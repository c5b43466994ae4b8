//! The macros that turn each row of the tables in [`calls`](super::calls) into enum variants.

/// Declares a kind of call: an enum whose variants each hold a request and the `Reply` for its answer.
macro_rules! calls {
    ($(#[$kind_doc:meta])* $kind:ident { $($(#[$doc:meta])* $name:ident($request:ty) -> $answer:ty;)* }) => {
        $(#[$kind_doc])*
        pub enum $kind {
            $($(#[$doc])* $name($request, Reply<$answer>),)*
        }

        impl $kind {
            pub fn refuse(self, refusal: Refusal) {
                match self {
                    $(Self::$name(_, reply) => reply.send(Err(refusal)),)*
                }
            }
        }
    };
}

/// Declares the kinds of call that cross the network, and the `Request` and `Response` that carry them.
macro_rules! remote_calls {
    ($($(#[$kind_doc:meta])* $kind:ident as $remote:ident {
        $($(#[$doc:meta])* $name:ident($request:ty) -> $answer:ty {
            wire: $wire:literal, idempotent: $idempotent:literal, needs_disk: $needs_disk:literal
        })*
    })*) => {
        $(calls! { $(#[$kind_doc])* $kind { $($(#[$doc])* $name($request) -> $answer;)* } })*

        /// A call that can cross the network.
        pub enum RemoteCall {
            $($remote($kind),)*
        }

        /// A [`RemoteCall`] on the wire, without its reply.
        #[derive(Clone, Debug, Serialize, Deserialize)]
        pub enum Request {
            $($(#[serde(rename = $wire)] $name($request),)*)*
        }

        /// The answer to the [`Request`] of the same name.
        #[derive(Debug, Serialize, Deserialize)]
        pub enum Response {
            $($(#[serde(rename = $wire)] $name($answer),)*)*
        }

        $(impl From<$kind> for RemoteCall {
            fn from(call: $kind) -> Self {
                Self::$remote(call)
            }
        })*

        impl RemoteCall {
            /// Separates what is sent from what waits for the response.
            pub fn split(self) -> (Request, Reply<Response>) {
                match self {
                    $($(Self::$remote($kind::$name(request, reply)) => {
                        let narrow = |response| match response {
                            Response::$name(answer) => Ok(answer),
                            _ => Err(Refusal::InDoubt),
                        };
                        let reply = Reply::callback(move |answer| reply.send(answer.and_then(narrow)));
                        (Request::$name(request), reply)
                    })*)*
                }
            }
        }

        impl Request {
            /// Joins a request and a reply into a call again, which reverses [`RemoteCall::split`].
            pub fn into_call(self, reply: Reply<Response>) -> RemoteCall {
                match self {
                    $($(Self::$name(request) => $kind::$name(request, reply.map(Response::$name)).into(),)*)*
                }
            }

            /// Whether the request may be sent again when nobody knows if it was carried out.
            pub fn is_idempotent(&self) -> bool {
                match self {
                    $($(Self::$name(_) => $idempotent,)*)*
                }
            }
        }

        $(impl $kind {
            /// Whether the call is refused at once while the leader's disk takes no writes.
            pub fn needs_disk(&self) -> bool {
                match self {
                    $(Self::$name(..) => $needs_disk,)*
                }
            }
        })*
    };
}

pub(super) use {calls, remote_calls};
