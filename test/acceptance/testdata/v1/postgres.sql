CREATE TABLE public.effects (
    order_id text,
    version bigint
);
CREATE TABLE public.orderly_orders (
    tenant_id text NOT NULL COLLATE pg_catalog."C",
    order_id text NOT NULL COLLATE pg_catalog."C",
    version bigint NOT NULL,
    version_rank text NOT NULL COLLATE pg_catalog."C",
    version_tie bigint NOT NULL,
    payload jsonb,
    origin text NOT NULL
);
CREATE TABLE public.orderly_orders_applied (
    pipeline text NOT NULL COLLATE pg_catalog."C",
    applier text NOT NULL COLLATE pg_catalog."C",
    idempotency_key text NOT NULL COLLATE pg_catalog."C",
    applied_at timestamp with time zone DEFAULT CURRENT_TIMESTAMP NOT NULL
);
CREATE TABLE public.orderly_orders_events (
    tenant_id text NOT NULL COLLATE pg_catalog."C",
    order_id text NOT NULL COLLATE pg_catalog."C",
    version bigint NOT NULL,
    version_rank text NOT NULL COLLATE pg_catalog."C",
    version_tie bigint NOT NULL,
    payload jsonb,
    origin text NOT NULL,
    idempotency_key text NOT NULL COLLATE pg_catalog."C",
    seq bigint NOT NULL
);
ALTER TABLE public.orderly_orders_events ALTER COLUMN seq ADD GENERATED ALWAYS AS IDENTITY (
    SEQUENCE NAME public.orderly_orders_events_seq_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1
);
CREATE TABLE public.orderly_orders_jobs (
    idempotency_key text NOT NULL COLLATE pg_catalog."C",
    work_group text NOT NULL COLLATE pg_catalog."C",
    payload jsonb,
    origin text NOT NULL,
    applied_at timestamp with time zone DEFAULT CURRENT_TIMESTAMP NOT NULL
);
INSERT INTO public.effects VALUES ('a', 1);
INSERT INTO public.effects VALUES ('a', 2);
INSERT INTO public.effects VALUES ('b', 1);
INSERT INTO public.orderly_orders VALUES ('acme', 'a', 2, '00012', 0, '{"version": 2, "order_id": "a", "tenant_id": "acme"}', 'source/4/1');
INSERT INTO public.orderly_orders VALUES ('acme', 'b', 1, '00011', 0, '{"version": 1, "order_id": "b", "tenant_id": "acme"}', 'source/4/2');
INSERT INTO public.orderly_orders_applied VALUES ('orders', 'main', '5b2a845230d65c0902b239d5806bca38', '2027-01-02 15:40:07.071116+00');
INSERT INTO public.orderly_orders_applied VALUES ('orders', 'main', 'cfabce559f71a846bdb49eac5f39f83d', '2027-01-02 15:40:07.071116+00');
INSERT INTO public.orderly_orders_applied VALUES ('orders', 'main', 'ad9fdffd7e83725d1db3aaf6564a6918', '2027-01-02 15:40:07.071116+00');
INSERT INTO public.orderly_orders_events OVERRIDING SYSTEM VALUE VALUES ('acme', 'a', 1, '00011', 0, '{"version": 1, "order_id": "a", "tenant_id": "acme"}', 'source/4/0', '5b2a845230d65c0902b239d5806bca38', 1);
INSERT INTO public.orderly_orders_events OVERRIDING SYSTEM VALUE VALUES ('acme', 'a', 2, '00012', 0, '{"version": 2, "order_id": "a", "tenant_id": "acme"}', 'source/4/1', 'cfabce559f71a846bdb49eac5f39f83d', 2);
INSERT INTO public.orderly_orders_events OVERRIDING SYSTEM VALUE VALUES ('acme', 'b', 1, '00011', 0, '{"version": 1, "order_id": "b", "tenant_id": "acme"}', 'source/4/2', 'ad9fdffd7e83725d1db3aaf6564a6918', 3);
INSERT INTO public.orderly_orders_jobs VALUES ('billing:1', 'billing', '1', 'jobs/0/0', '2027-01-02 15:40:07.189724+00');
SELECT pg_catalog.setval('public.orderly_orders_events_seq_seq', 3, true);
ALTER TABLE ONLY public.orderly_orders_applied
    ADD CONSTRAINT orderly_orders_applied_pkey PRIMARY KEY (pipeline, applier, idempotency_key);
ALTER TABLE ONLY public.orderly_orders_events
    ADD CONSTRAINT orderly_orders_events_pkey PRIMARY KEY (idempotency_key);
ALTER TABLE ONLY public.orderly_orders_events
    ADD CONSTRAINT orderly_orders_events_tenant_id_order_id_seq_key UNIQUE (tenant_id, order_id, seq);
ALTER TABLE ONLY public.orderly_orders_jobs
    ADD CONSTRAINT orderly_orders_jobs_pkey PRIMARY KEY (idempotency_key);
ALTER TABLE ONLY public.orderly_orders
    ADD CONSTRAINT orderly_orders_pkey PRIMARY KEY (tenant_id, order_id);
