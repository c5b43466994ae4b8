//! The read-only console: its page's files, and the routes that the page calls, which are no public interface.
//!
//! This folder may import whatever `http` may. Start here, at [`routes`]; `page.js` draws the answers.

use std::sync::Arc;

use axum::extract::{Query, State};
use axum::http::{StatusCode, header};
use axum::response::IntoResponse;
use axum::routing::get;
use axum::{Extension, Json, Router};
use futures::future::join_all;
use serde::Deserialize;
use serde_json::{Value, json};
use tminus_engine::api::{Answer, Reply, ShardCall};
use tminus_protocol::names;
use tminus_protocol::overview::{GroupRow, Holder, Row, Search, Steps, Timeline, TopicRow};

use super::Site;
use super::listener::Connection;
use crate::runtime::clock;
use crate::users::{Permission, User};

/// The content security policy. Even if a message's text reached the page as markup, it could
/// run and fetch nothing.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; img-src data:; frame-ancestors 'none'";
const STEPS: usize = 60;
const MAX_GROUPS: usize = 200;
const MAX_TOPICS: usize = 200;
const MAX_HOLDERS: usize = 10;

pub(super) fn routes() -> Router<Arc<Site>> {
    let file = |kind, text: &'static str| {
        let headers = [
            (header::CONTENT_TYPE, kind),
            (header::CONTENT_SECURITY_POLICY, POLICY),
            (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
            (header::CACHE_CONTROL, "no-cache"),
        ];
        get((headers, text))
    };
    Router::new()
        .route("/", file("text/html; charset=utf-8", include_str!("index.html")))
        .route("/console/page.js", file("text/javascript; charset=utf-8", include_str!("page.js")))
        .route("/console/page.css", file("text/css; charset=utf-8", include_str!("page.css")))
        .route("/console/overview", get(overview))
        .route("/console/search", get(search))
}

async fn each_shard<Q: Clone, T>(
    site: &Site,
    row: fn(Q, Reply<T>) -> ShardCall,
    request: Q,
) -> Vec<(String, Answer<T>)> {
    // A page that is left open must not crowd out the reads that consumers wait for.
    let _turn = site.looks.acquire().await;
    let shards = &site.shared.shards;
    let ask = async |name: String| (name.clone(), shards.ask(&name, row, request.clone()).await);
    join_all(shards.names().into_iter().map(ask)).await
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Span {
    span_ms: u64,
}

async fn overview(
    State(site): State<Arc<Site>>,
    Query(Span { span_ms }): Query<Span>,
) -> Json<Value> {
    let now_ms = clock::wall_ms();
    let steps = Steps { from_ms: now_ms, step_ms: (span_ms / STEPS as u64).max(1), count: STEPS };
    let mut timeline = Timeline { counts: vec![0; STEPS], partial_from: None };
    for part in
        each_shard(&site, ShardCall::Timeline, steps).await.into_iter().flat_map(|(_, it)| it)
    {
        timeline.counts.iter_mut().zip(part.counts).for_each(|(sum, count)| *sum += count);
        timeline.partial_from = timeline.partial_from.into_iter().chain(part.partial_from).min();
    }
    let mut groups = Vec::new();
    let mut shards = Vec::new();
    let listed = site.shared.shards.list();
    let mut topics = Vec::new();
    let mut deleted_unread = Vec::new();
    for (name, answer) in each_shard(&site, ShardCall::Overview, ()).await {
        let draining = listed.iter().any(|it| it.name == name && it.draining);
        shards.push(match answer {
            Err(cause) => json!({"name": name, "error": cause.to_string()}),
            Ok(mut overview) => {
                groups.append(&mut overview.groups);
                topics.append(&mut overview.topics);
                deleted_unread.append(&mut overview.deleted_unread);
                json!({"name": name, "draining": draining, "overview": overview})
            }
        });
    }
    let mut groups = GroupRow::merge(groups);
    let holders = Holder::largest(&TopicRow::merge(topics), &groups, MAX_HOLDERS);
    deleted_unread.sort_by_key(|loss| std::cmp::Reverse(loss.last_ms));
    deleted_unread.truncate(MAX_HOLDERS);
    groups
        .sort_by_key(|group| std::cmp::Reverse(group.topics.iter().map(|it| it.lag).sum::<u64>()));
    let more_groups = groups.len().saturating_sub(MAX_GROUPS);
    groups.truncate(MAX_GROUPS);
    Json(json!({
        "cluster": site.cluster_name, "nowMs": now_ms, "stepMs": steps.step_ms, "timeline": timeline,
        "shards": shards, "groups": groups, "moreGroups": more_groups,
        "holders": holders, "deletedUnread": deleted_unread,
    }))
}

#[derive(Deserialize)]
struct Wanted {
    text: String,
    #[serde(default)]
    topic: String,
}

async fn search(
    State(site): State<Arc<Site>>,
    Extension(connection): Extension<Arc<Connection>>,
    user: Option<Extension<Arc<User>>>,
    Query(Wanted { text, topic }): Query<Wanted>,
) -> Result<impl IntoResponse, (StatusCode, String)> {
    if site.needs_tls && !connection.is_tls {
        return Err((
            StatusCode::FORBIDDEN,
            "this broker shows messages only over TLS; use https".to_owned(),
        ));
    }
    let check =
        |topic: &str| user.as_ref().map_or(Ok(()), |user| user.check(Permission::Subscribe(topic)));
    let topics = match topic.trim() {
        "" => {
            let all = site
                .shared
                .engine
                .topics()
                .await
                .map_err(|it| (StatusCode::SERVICE_UNAVAILABLE, it.to_string()))?;
            // A dead letter is worth finding. A retry is a copy of what the search finds anyway.
            let names =
                all.into_iter().map(|it| it.name).filter(|it| !it.starts_with(names::RETRY_PREFIX));
            Vec::from_iter(names.filter(|name| check(name).is_ok()))
        }
        topic => check(topic)
            .map(|()| vec![topic.to_owned()])
            .map_err(|cause| (StatusCode::FORBIDDEN, cause))?,
    };
    if topics.len() > MAX_TOPICS {
        return Err((
            StatusCode::BAD_REQUEST,
            format!("there are over {MAX_TOPICS} topics; name one"),
        ));
    }
    let search = Search { topics, text: text.trim().to_owned() };
    let mut hits = Vec::new();
    let mut errors = Vec::new();
    for (shard, answer) in each_shard(&site, ShardCall::Search, search.clone()).await {
        let id = |offset| site.message_id(&shard, offset);
        match answer {
            Ok(found) => {
                hits.extend(found.into_iter().map(|hit| json!({"id": id(hit.offset), "hit": hit})))
            }
            Err(cause) => errors.push(format!("{shard}: {cause}")),
        }
    }
    Ok((
        [(header::CACHE_CONTROL, "no-store")],
        Json(json!({"hits": hits, "errors": errors, "topics": search.topics.len()})),
    ))
}
