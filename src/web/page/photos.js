// Makes a picture small enough for a slow link, for the browser's storage and for a model.

/** Models scale a longer side down to about this. */
const LONGEST_PX = 1568;
/** A PNG this small stays one, since it is likely a screenshot with text in it. */
const PNG_CHARS = 400_000;

/** Drawing it anew turns it upright, and drops its place and time. @param {File} file @returns {Promise<{type: "image", mimeType: string, data: string}>} */
export async function imageBlock(file) {
  const bitmap = await createImageBitmap(file).catch(() => {
    throw new Error(`“${file.name}” is not a picture that this browser can read.`);
  });
  const scale = Math.min(1, LONGEST_PX / Math.max(bitmap.width, bitmap.height));
  const [width, height] = [bitmap.width, bitmap.height].map((side) => Math.max(1, Math.round(side * scale)));
  const canvas = Object.assign(document.createElement("canvas"), { width, height });
  const context = /** @type {CanvasRenderingContext2D} */ (canvas.getContext("2d"));
  // JPEG would make what is transparent black.
  Object.assign(context, { fillStyle: "#fff", imageSmoothingQuality: "high" });
  context.fillRect(0, 0, width, height);
  context.drawImage(bitmap, 0, 0, width, height);
  bitmap.close();
  const png = file.type === "image/png" && canvas.toDataURL("image/png");
  const [mimeType, url] = png && png.length <= PNG_CHARS ? ["image/png", png] : ["image/jpeg", canvas.toDataURL("image/jpeg", 0.8)];
  return { type: "image", mimeType, data: url.slice(url.indexOf(",") + 1) };
}
