// The figures for a paper and the tables are in the page. Any other figure is drawn on request.

const SCALE = 3;

async function picture(figure) {
  const frame = figure.querySelector(".panels").getBoundingClientRect();
  const keys = all('button.key[aria-pressed="true"]', figure);
  const top = 26 + 18 * Math.ceil(keys.length / Math.max(1, Math.floor(frame.width / 220)));
  const canvas = document.createElement("canvas");
  [canvas.width, canvas.height] = [SCALE * frame.width, SCALE * (top + frame.height)];
  const pen = canvas.getContext("2d");
  pen.scale(SCALE, SCALE);
  pen.fillStyle = "#fff";
  pen.fillRect(0, 0, frame.width, top + frame.height);
  pen.font = "13px system-ui, sans-serif";
  pen.fillStyle = "#555";
  pen.fillText(figure.querySelector(".legend .quiet")?.textContent ?? "", 8, 16, frame.width - 16);
  let [x, y] = [8, 34];
  for (const key of keys) {
    if (x > 8 && x + 212 > frame.width) [x, y] = [8, y + 18];
    pen.fillStyle = key.dataset.colour;
    pen.fillText(`■ ${key.dataset.label}`, x, y, 210);
    x += 220;
  }
  pen.fillStyle = "#000";
  pen.textAlign = "center";
  const places = all(".plot", figure).map((plot) => {
    const now = figure.querySelector(".panels").getBoundingClientRect();
    const box = plot.getBoundingClientRect();
    return [plot, box.left - now.left, top + box.top - now.top, box.width, box.height];
  });
  for (const [plot, left, upper, width, height] of places) {
    const image = new Image();
    const options = { format: "png", width, height, scale: SCALE };
    image.src = await library().toImage(described(plot, false), options);
    await image.decode();
    pen.drawImage(image, left, upper, width, height);
    pen.fillText(plot.previousElementSibling?.textContent ?? "", left + width / 2, upper - 4, width);
  }
  return canvas;
}

const encoded = (canvas, type) => new Promise((done) => canvas.toBlob(done, type, 0.97));

// One page that holds the picture.
async function pdfOf(canvas) {
  const jpeg = await encoded(canvas, "image/jpeg");
  const [width, height] = [canvas.width, canvas.height].map((dots) => (0.75 * dots) / SCALE);
  const placing = `${width} 0 0 ${height} 0 0 cm /I Do`;
  const objects = [
    ["<</Type/Catalog/Pages 2 0 R>>"],
    ["<</Type/Pages/Kids[3 0 R]/Count 1>>"],
    [`<</Type/Page/Parent 2 0 R/MediaBox[0 0 ${width} ${height}]/Contents 4 0 R`,
      "/Resources<</XObject<</I 5 0 R>>>>>>"],
    [`<</Length ${placing.length}>>\nstream\n${placing}\nendstream`],
    [`<</Subtype/Image/Width ${canvas.width}/Height ${canvas.height}/ColorSpace/DeviceRGB`,
      `/BitsPerComponent 8/Filter/DCTDecode/Length ${jpeg.size}>>\nstream\n`, jpeg, "\nendstream"],
  ];
  let [file, index] = [new Blob(["%PDF-1.4\n"]), "xref\n0 6\n0000000000 65535 f \n"];
  objects.forEach((parts, k) => {
    index += `${String(file.size).padStart(10, "0")} 00000 n \n`;
    file = new Blob([file, `${k + 1} 0 obj\n`, ...parts, "\nendobj\n"]);
  });
  return new Blob([file, index, `trailer<</Size 6/Root 1 0 R>>\nstartxref\n${file.size}\n%%EOF\n`]);
}

function say(button, words) {
  const label = (button.dataset.label ??= button.textContent);
  button.textContent = words;
  setTimeout(() => (button.textContent = label), 4000);
}

let files;
onClick("[data-file]", async (button) => {
  if (window !== top && origin === "null") return say(button, "Download the page first");
  const figure = button.closest("figure");
  const suffix = isPressed(figure?.querySelector(".time")) ? "_by_time." : ".";
  const name = button.dataset.file.replace(/\.(?=\w+$)/, suffix);
  let blob;
  if (name in (files ??= read("files"))) {
    blob = new Blob([Uint8Array.from(atob(files[name]), (char) => char.charCodeAt())]);
  } else {
    const canvas = await picture(figure);
    blob = await (name.endsWith(".pdf") ? pdfOf(canvas) : encoded(canvas, "image/png"));
  }
  const link = document.createElement("a");
  Object.assign(link, { href: URL.createObjectURL(blob), download: name }).click();
});

// The Clipboard API is refused in frames, and on a page served over plain HTTP.
onClick("#copy-methods", (button) => {
  getSelection().selectAllChildren(document.getElementById("methods-text"));
  say(button, document.execCommand("copy") ? "Copied" : "Selected: now copy it");
});
