-- Each table is a view over the cache. `{rows}` and `{nodes}` are the cached rows with what their
-- track says; the other braces hold constants. docs/sql.md describes the columns.

CREATE VIEW _rows AS
SELECT
    id, rank, pid, tid, name, cat, process, thread, file, member, role, flags, ref, lane, depth,
    CASE WHEN ph > 0 THEN chr(ph) END AS ph,
    cached_ts + base AS own_ts,
    cached_ts + shift + at_start AS ts,
    cached_dur + stretch AS dur,
    cached_self_dur + self_stretch AS self_dur,
    nullif(parent, -1) + first_id AS parent_id,
    nullif(step, -1) + step_offset AS step,
    nullif(link, {absent}) AS link,
    nullif(args, '') AS args,
    slice_args,
    '{{' || nullif(rtrim(extra || originals, ','), '') || '}}' AS extra,
    {statuses}[status + 1] AS status,
    nullif(recorded_ts, {absent}) AS recorded_ts,
    nullif(recorded_dur, {absent}) AS recorded_dur
FROM (
    SELECT
        *,
        nullif(ts, {absent}) AS cached_ts,
        nullif(dur, {absent}) AS cached_dur,
        nullif(self_dur, {absent}) AS cached_self_dur,
        CASE WHEN {drifts} THEN floor((cached_ts - anchor) * rate)::BIGINT ELSE 0 END AS at_start,
        CASE WHEN {drifts}
            THEN coalesce(floor((cached_ts + cached_dur - anchor) * rate)::BIGINT - at_start, 0)
            ELSE 0
        END AS stretch,
        CASE WHEN {drifts} AND cached_self_dur > 0
            THEN round(stretch * (cached_self_dur / cached_dur))::BIGINT
            ELSE 0
        END AS self_stretch
    FROM {rows}
);

CREATE VIEW events AS
SELECT
    id, rank, ph, name, cat, pid, tid, ts,
    CASE WHEN ph NOT IN ('B', 'b') THEN dur END AS dur,
    args, extra, step, process, thread, file, status, own_ts, recorded_ts, recorded_dur
FROM _rows;

CREATE VIEW slices AS
SELECT
    id, rank, pid, tid, name, cat, ts, dur, self_dur, depth, parent_id, step,
    coalesce(slice_args, args) AS args, lane, status, role = {async_slice} AS is_async,
    process, thread, file, own_ts
FROM _rows
WHERE role BETWEEN {slice} AND {async_slice};

CREATE VIEW steps AS
SELECT rank, step, ts, dur, id AS slice_id
FROM slices
WHERE regexp_full_match(name, 'ProfilerStep#[0-9]+') AND coalesce(cat, '') NOT IN {mirror_cats};

CREATE VIEW kernels AS
SELECT
    kernel.id, rank, name, ts, dur, step,
    coalesce(try((args->>'device')::BIGINT), pid) AS device,
    coalesce(try((args->>'stream')::BIGINT), tid) AS stream,
    link AS correlation, launch_id, launch_ts, args, status,
    kernel.id IN (SELECT slice_id FROM _calls WHERE slice_id IS NOT NULL) AS is_communication
FROM _rows AS kernel
LEFT JOIN (
    SELECT member, link, min(id) AS launch_id, arg_min(ts, id) AS launch_ts
    FROM _rows
    WHERE cat IN {launch_cats} AND role = {slice}
    GROUP BY ALL
) USING (member, link)
WHERE cat IN {kernel_cats} AND role = {slice};

CREATE VIEW collectives AS
SELECT
    call.id, rank, operation, process_group, group_ranks, group_size, traced_ranks, seq, bytes,
    ts, dur, CASE WHEN call.wait > dur THEN dur ELSE call.wait END AS wait,
    CASE WHEN status != 'ok' THEN NULL WHEN call.wait > dur THEN 0 ELSE dur - call.wait END AS transfer,
    last AS last_to_arrive, step, name, slice_id, args, auxiliary AS is_auxiliary
FROM slices JOIN _calls AS call ON slice_id = slices.id;

-- A flow's end belongs to the last start before it or, on a skewed clock, to its first start.
CREATE VIEW flows AS
WITH points AS (
    SELECT
        *,
        ph IN ('s', 't') OR (inline AND regexp_matches(extra, '"flow_out"\s*:\s*true')) AS starts,
        ph IN ('t', 'f') OR (inline AND regexp_matches(extra, '"flow_in"\s*:\s*true')) AS ends,
        CASE WHEN inline THEN id ELSE parent_id END AS slice_id,
        CASE WHEN starts THEN struct_pack(ts := ts, slice_id := slice_id) END AS origin
    FROM (SELECT *, flags & {inline_flow} > 0 AS inline FROM _rows)
    WHERE flags & {has_id} > 0 AND (ph IN ('s', 't', 'f') OR inline)
        AND cat IS DISTINCT FROM {added_cat}
), linked AS (
    SELECT
        *,
        coalesce(
            last_value(origin IGNORE NULLS) OVER (flow ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING),
            CASE WHEN NOT starts THEN first_value(origin IGNORE NULLS) OVER whole END
        ) AS source,
        bool_or(ends) OVER whole AS has_end
    FROM points
    WINDOW
        flow AS (PARTITION BY member, ref ORDER BY ts, ends, id),
        whole AS (flow ROWS BETWEEN UNBOUNDED PRECEDING AND UNBOUNDED FOLLOWING)
)
SELECT
    point.rank, point.link AS id, point.name, point.cat,
    CASE WHEN ends THEN source.slice_id ELSE slice_id END AS from_id,
    CASE WHEN ends THEN source.ts ELSE point.ts END AS from_ts,
    CASE
        WHEN point.ph = 'f' AND point.flags & {enclosed} = 0 THEN following.id
        WHEN ends THEN slice_id
    END AS to_id,
    CASE WHEN ends THEN point.ts END AS to_ts
FROM linked AS point
ASOF LEFT JOIN (
    SELECT member, pid, tid, ts, arg_min(id, depth) AS id FROM _rows WHERE role = {slice} GROUP BY ALL
) AS following
    ON following.member = point.member AND following.pid IS NOT DISTINCT FROM point.pid
    AND following.tid IS NOT DISTINCT FROM point.tid AND following.ts >= point.ts
WHERE ends OR NOT has_end;

CREATE VIEW counters AS
SELECT id, rank, pid, name, series, ts, try((value->>'$')::DOUBLE) AS value
FROM (
    SELECT *, unnest(try(json_keys(args))) AS series, unnest(try(args->'$.*')) AS value
    FROM _rows
    WHERE ph = 'C'
);

CREATE VIEW memory AS
SELECT
    id, rank, pid, tid, ts, step,
    try_cast(facts[1] AS INTEGER) AS device_type,
    try_cast(facts[2] AS INTEGER) AS device_id,
    try_cast(facts[3] AS HUGEINT) AS address,
    try_cast(facts[4] AS BIGINT) AS bytes,
    try_cast(facts[5] AS BIGINT) AS allocated,
    try_cast(facts[6] AS BIGINT) AS reserved,
    name = {out_of_memory} AS out_of_memory
FROM (
    SELECT *, try(json_extract_string(
        args, ['/Device Type', '/Device Id', '/Addr', '/Bytes', '/Total Allocated', '/Total Reserved']
    )) AS facts
    FROM _rows
    WHERE name IN ({memory}, {out_of_memory})
);

CREATE VIEW nodes AS
SELECT
    rank, nullif(ts, {absent}) AS id, name, nullif(link, {absent}) AS parent_id,
    try(coalesce(
        args->>'rf_id',
        (args->>'$.attrs[*].value')[list_position(args->>'$.attrs[*].name', 'rf_id')]
    )::BIGINT) AS rf_id,
    args AS node, file
FROM {nodes};
