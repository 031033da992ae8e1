//! What the helper and the carried workers ask of GPUs and of their libraries, which are mocks here.

use crate::support::{Project, python_worker};

#[test]
fn each_gpu_in_use_is_waited_for_whatever_the_result() {
    let project = python_worker(
        "",
        "random = true",
        "import sys
from types import SimpleNamespace as Module
def gpus(kind, count):
    wait = lambda index=0: print(kind, index, file=open('log', 'a'))
    return Module(is_initialized=lambda: True, device_count=lambda: count, synchronize=wait)
sys.modules['torch.cuda'] = gpus('cuda', 4)
sys.modules['torch.xpu'] = gpus('xpu', 1)
sys.modules['torch._C'] = Module(_cuda_hasPrimaryContext=lambda index: index in (1, 3))
def load(cell):
    return lambda: iter([1.0])",
    );

    project.run("--warmup 0 --timed 2", 0);

    assert_eq!(project.read("log"), "cuda 1\ncuda 3\nxpu 0\n".repeat(2));
}

/// Runs `code` with a carried worker's `Model`, and a `cell`, on mocks of its libraries.
fn on_mocks(worker: &str, code: &str) -> String {
    Project::new("").python(&format!(
        "import runpy
from unittest.mock import MagicMock
names = 'runner_worker torch torch.export.passes transformers peft bitsandbytes accelerate llama_cpp llama_cpp.llama_chat_format numpy'
sys.modules.update((name, MagicMock(__version__='0')) for name in names.split())
import torch, transformers, peft, llama_cpp
transformers.AutoConfig.from_pretrained().is_encoder_decoder = False
Model = runpy.run_path(ROOT + '/specs/workers/{worker}_worker.py')['Model']
cell = MagicMock(options={{}}, input=dict(temperature=0, ignore_eos=True, max_new_tokens=2))
{code}"
    ))
}

#[test]
fn the_torch_worker_makes_its_device_current_moves_a_graph_there_and_keeps_float32() {
    let printed = on_mocks(
        "torch",
        "cell.files = dict(model='m.pt2')
device = torch.zeros().device
device.type = 'cuda'
model = Model(cell)
torch.cuda.set_device.assert_called_once_with(device)
sys.modules['torch.export.passes'].move_to_device_pass.assert_called_once_with(torch.export.load(), device)
print(torch.backends.cudnn.allow_tf32)
cell.options = dict(tf32=True)
Model(cell)
print(torch.backends.cudnn.allow_tf32)",
    );

    assert_eq!(printed, "False\nTrue");
}

#[test]
fn the_torch_worker_gives_the_tensors_of_a_nested_result() {
    let printed = on_mocks(
        "torch",
        "model = Model.__new__(Model)
model.torch, model.to_array = torch, int
torch.is_tensor = lambda value: isinstance(value, int)
print(model.output((1, (2, None), [dict(a=3)])))
print(model.output(dict(a=1, b=(2, 3))))",
    );

    assert_eq!(
        printed,
        "{'output_0': 1, 'output_1': 2, 'output_2': 3}\n{'a': 1, 'b.0': 2, 'b.1': 3}"
    );
}

#[test]
fn the_transformers_worker_takes_the_models_penalty_and_merges_into_no_quantised_weights() {
    let printed = on_mocks(
        "transformers",
        "json.dump(dict(repetition_penalty=1.5), open('generation_config.json', 'w'))
cell.files = dict(model='.', lora='adapter')
load = transformers.AutoModelForCausalLM.from_pretrained
adapted = peft.PeftModel.from_pretrained()
adapted.active_peft_config.configure_mock(is_prompt_learning=False, alora_invocation_tokens=None)
for is_quantised in [True, False]:
    load().is_quantized = is_quantised
    Model(cell)
    print(adapted.merge_and_unload.called, transformers.GenerationConfig.call_args.kwargs['repetition_penalty'])
    cell.input['repetition_penalty'] = 1
print(load.call_args.kwargs['trust_remote_code'], torch.backends.cudnn.allow_tf32)",
    );

    assert_eq!(printed, "False 1.5\nTrue 1.0\nFalse False");
}

#[test]
fn the_llama_cpp_worker_keeps_a_long_token_a_fixed_date_and_the_cpu() {
    let printed = on_mocks(
        "llama_cpp",
        "def to_piece(vocabulary, token, buffer, size, strip, special):
    if size < token:
        return -token
    buffer.raw = b'-' * token
    return token
llama_cpp.llama_token_to_piece = to_piece
cell.each_prompt = lambda: [None]
llama = llama_cpp.Llama()
llama.token_bos = llama.token_eos = lambda: 1
llama.metadata = {'general.architecture': 'a', 'a.context_length': '9', 'tokenizer.chat_template': ''}
model = Model(cell)
given = llama_cpp.Llama.call_args.kwargs
print(len(model.piece(40)), model.template.strftime_now('%F'), given['swa_full'], given['op_offload'])",
    );

    assert_eq!(printed, "40 2024-07-26 False False");
}
