CREATE TABLE orders (tenant text, id bigint PRIMARY KEY, status text NOT NULL);
