CREATE TABLE orders (tenant text, id bigint, status text NOT NULL, PRIMARY KEY (tenant, id));
