// Hands the chosen file to upload.py, a piece at a time.
async (input) => {
  const PIECE = 1_500_000;
  const [file, status] = [input.files[0], input.nextElementSibling];
  const field = input.closest(".ek-upload").querySelector("textarea");
  const instead = "Put it in the folder of the notebook, and choose it under File.";
  const encoded = (blob) =>
    new Promise((done, failed) => {
      const reader = Object.assign(new FileReader(), { onload: () => done(reader.result.split(",")[1] ?? ""), onerror: failed });
      reader.readAsDataURL(blob);
    });
  if (!file) return;
  input.previousElementSibling.disabled = true;
  try {
    if (file.size > input.dataset.most * 1e6) throw new Error(`${file.name} is over ${input.dataset.most} MB.`);
    for (let offset = 0; offset === 0 || offset < file.size; offset += PIECE) {
      status.value = `${Math.floor((100 * offset) / (file.size || 1))}%`;
      field.value = [offset, file.size, encodeURIComponent(file.name), await encoded(file.slice(offset, offset + PIECE))].join(" ");
      field.dispatchEvent(new Event("change", { bubbles: true }));
      for (let waited = 0; field.value; waited += 20) {
        if (waited > 60_000) throw new Error("The kernel does not take the upload.");
        await new Promise((done) => setTimeout(done, 20));
      }
    }
    status.value = "";
  } catch (error) {
    status.value = `${error.message ?? "The file cannot be read."} ${instead}`;
  }
  input.value = "";
  input.previousElementSibling.disabled = false;
}
