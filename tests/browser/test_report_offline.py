import cifarlab as cl


def test_a_report_opens_whole_with_no_request(chromium, digits):
    run = cl.train(digits, "simple-cnn", limit=300, epochs=2, progress=False)
    address, requests, complaints = run.save_report().resolve().as_uri(), [], []
    page = chromium.new_page(offline=True, viewport={"width": 1000, "height": 800})
    page.on("request", lambda request: requests.append(request.url))
    page.on("console", lambda message: complaints.append(message.text))
    page.goto(address)
    widths = page.evaluate("[...document.images].map(image => image.naturalWidth)")
    overflows = page.evaluate("document.documentElement.scrollWidth > window.innerWidth")
    page.close()
    assert [url for url in requests if not url.startswith("data:")] == [address] and not complaints
    assert len(widths) > 10 and all(widths) and not overflows
