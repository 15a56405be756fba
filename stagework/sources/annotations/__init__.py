"""What annotation tools and data set hubs export, read as plain named rows."""
